"""The ClientApp. It assumes a fresh process for each message."""

import traceback

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedwild.flower_internals import ErrorCode
from fedwild.preloading import preload

app = ClientApp()


@app.train()
@app.query()
def answer(message: Message, context: Context) -> Message:
    """Answer one request of the server."""
    try:
        # Imported here because a simulation loads this module before it starts Ray.
        preload("client_app.handlers")
        from client_app.handlers import respond_to_all
        from fedwild.messages.wire import from_records, to_records

        body = respond_to_all(from_records(message.content), context.node_config)
    except Exception:
        if "policy" not in context.node_config:
            raise
        # Flower would send the exception's text to the server.
        traceback.print_exc()
        error = Error(ErrorCode.LOAD_CLIENT_APP_EXCEPTION, "See the site's own log.")
        return Message(error, reply_to=message)
    return Message(to_records(body), reply_to=message)
