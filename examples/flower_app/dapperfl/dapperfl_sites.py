"""A ServerApp of your own, which trains FedWild's sites at three widths."""

from flwr.serverapp import ServerApp

from client_app.app import app
from strategies import DapperFL

server = ServerApp()
client = app


@server.main()
def main(grid, context):
    rounds, overrides = context.run_config["rounds"], context.run_config["overrides"].split()
    strategy = DapperFL(levels=[1, 3, 5], prune_at="site")
    arrays = strategy.connect(grid, f"rounds={rounds}", *overrides)
    result = strategy.start(grid, arrays, num_rounds=rounds)
    print("Accuracy:", strategy.finish(result)["accuracy"])
