"""Flower's usual two apps. Only the strategy, and the `loss` that it needs, are FedWild's."""

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

from strategies import GroupDRO

server = ServerApp()
client = ClientApp()


def digits_of(node, nodes):
    """Each node has a share of scikit-learn's digits, and the last has them faded."""
    digits = load_digits()
    images = torch.tensor(digits.data[node::nodes], dtype=torch.float32) / 16
    return images * (0.3 if node == nodes - 1 else 1), torch.tensor(digits.target[node::nodes])


@client.train()
def train(message, context):
    images, labels = digits_of(
        *(context.node_config[k] for k in ("partition-id", "num-partitions"))
    )
    model = nn.Linear(64, 10)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    loss_before = cross_entropy(model(images), labels).item()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for _ in range(20):
        optimizer.zero_grad()
        cross_entropy(model(images), labels).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(labels), "loss": loss_before})
    reply = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(reply, reply_to=message)


@server.main()
def main(grid, context):
    model, strategy = nn.Linear(64, 10), GroupDRO(step_size=0.5, fraction_evaluate=0)
    rounds = context.run_config["rounds"]
    result = strategy.start(grid, ArrayRecord(model.state_dict()), num_rounds=rounds)
    print("Weights:", sorted(result.train_metrics_clientapp[rounds].values()))
