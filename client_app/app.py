"""The ClientApp. It assumes a fresh process for each message."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

app = ClientApp()


@app.train()
@app.query()
def answer(message: Message, context: Context) -> Message:
    """Answer one request of the server."""
    # Imported here because a simulation loads this module before it starts Ray.
    from client_app.respond import respond
    from fedwild.flower_records import from_records, to_records

    body = respond(from_records(message.content), context.node_config)
    return Message(to_records(body), reply_to=message)
