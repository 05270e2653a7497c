"""Flower's own FedAvg fine-tunes an ImageNet ResNet-18, with a site for each other domain."""

import json
import time
from pathlib import Path

import timm
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from safetensors.torch import load_file
from sklearn.metrics import balanced_accuracy_score
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

server = ServerApp()
client = ClientApp()


def settings_of(context: Context) -> dict:
    return json.loads((Path(str(context.run_config["folder"])) / "workload.json").read_text())


def loader(domain: str, size: int, *, trains: bool) -> DataLoader:
    steps = [
        transforms.Resize((size, size)),
        transforms.RandomHorizontalFlip(0.5 * trains),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    return DataLoader(datasets.ImageFolder(domain, transforms.Compose(steps)), 32, shuffle=trains)


def model_with(arrays: ArrayRecord, classes: int) -> torch.nn.Module:
    model = timm.create_model("resnet18", num_classes=classes)
    model.load_state_dict(arrays.to_torch_state_dict(), strict=False)
    return model.to(memory_format=torch.channels_last)


@client.train()
def train(message: Message, context: Context) -> Message:
    about, site = settings_of(context), int(context.node_config["partition-id"])
    torch.set_num_threads(1)
    torch.manual_seed(site + 10 * int(message.content["config"]["server-round"]))
    model = model_with(message.content["arrays"], about["classes"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    batches = loader(about["domains"][site], about["size"], trains=True)
    for images, labels in batches:
        optimizer.zero_grad()
        functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(batches.dataset)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    about, ends = settings_of(context), []
    while len(list(grid.get_node_ids())) < len(about["domains"]):
        time.sleep(0.1)
    torch.manual_seed(0)
    trunk = {k: each for k, each in load_file(about["weights"]).items() if not k.startswith("fc.")}
    first = ArrayRecord(model_with(ArrayRecord(trunk), about["classes"]).state_dict())
    FedAvg(fraction_evaluate=0).start(
        grid, first, about["rounds"], evaluate_fn=lambda _, own: ends.append((time.time(), own))
    )
    # The unseen domain is scored afterwards, so that the baseline is not charged for it.
    torch.set_num_threads(about["cores"])
    unseen, curve = list(loader(about["unseen"], about["size"], trains=False)), []
    for end, arrays in ends[1:]:
        model = model_with(arrays, about["classes"]).eval()
        with torch.inference_mode():
            said = torch.cat([model(images).argmax(dim=1) for images, _ in unseen])
        curve.append((end, balanced_accuracy_score(torch.cat([y for _, y in unseen]), said)))
    Path(about["curve"]).write_text(json.dumps(curve))
