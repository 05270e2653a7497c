"""Stores what this release writes, for every later one to open. Never change what is stored.

python -m tests.stored.store WORK     # a new folder, whose path the stored configs will name

Every key that is stored was made for the purpose, and guards nothing. Add the new folder with
`git add -f`: .gitignore hides its deepest files, which Flower would refuse to bundle.
"""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

import fedwild
from client_app.handlers import respond
from fedwild.messages import wire
from fedwild.messages.wire import unpack_json
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from server_app.reporting import Reporter
from server_app.run import execute
from strategies.sites.in_process import InProcessGrid
from strategies.sites.link import link_over
from tests.conftest import (
    CLASSES,
    PALETTES,
    SMALL,
    PowerCut,
    write_stripes_into,
    write_tiny_encoder,
)
from tests.generated_tasks import KINDS
from tests.generated_volumes import write_scans

SETTINGS = (*SMALL, "model.neck=8", "data.holdout=zoo", "data.calibration_share=0.25")
POLICY = "format: 1\nname: rust-0\nstate: state\ndata: {default: data}\nprivacy: {budget: 5}\n"
POLICY += "apps: any\n"
LEFT_OUT = shutil.ignore_patterns("cache", "data", "report.html", "*.lock")
ANNOTATED = ("recipe=fedavg", "model.backbone=small_cnn", "report.samples=1")
MODELS = {
    "frozen": ("recipe=pretrained", "data.image_size=12", "without=[foogd]", "model.neck=8"),
    "detection": ("task=detection", *ANNOTATED, "data.image_size=64", "model.width=0.1"),
    "segmentation": ("task=segmentation", *ANNOTATED, "data.image_size=32", "model.width=0.2"),
}
DECODER = ("data.image_size=32", "rounds=2", "train.epochs=3", "random_geometry.views=2")
VOLUMES = ("segmentation3d.patch=[16,16,16]", "rounds=3", "train.lr=0.01", "model.width=0.25")
ENCODER = "model.encoder={encoder}"
# Each with what writes its data, and the input that it is asked about.
PLANNED = {
    "solved-head": (None, "zoo/down/0.png", (ENCODER, "data.image_size=12")),
    "private-head": (
        None,
        "zoo/down/0.png",
        (ENCODER, "data.image_size=12", "recipe=private_head"),
    ),
    "findings": (
        KINDS["multilabel"],
        "**/0.png",
        (ENCODER, "task=multilabel", "data.image_size=12"),
    ),
    "numbers": (
        KINDS["regression"],
        "**/0.png",
        (ENCODER, "task=regression", "data.image_size=12"),
    ),
    "masks": (KINDS["segmentation"], "zoo/images/0.png", (ENCODER, "task=segmentation", *DECODER)),
    "boxes": (KINDS["detection"], "zoo/images/0.png", (ENCODER, *DECODER)),
    "people": (KINDS["reid"], "zoo/**/*.png", (ENCODER, "task=reid", "data.image_size=16")),
    "volumes": (write_scans, "zoo/imagesTr/ct_0.nii.gz", VOLUMES),
}


def command(*arguments):
    program = Path(sys.executable).with_name("fedwild")
    return subprocess.check_output([program, *map(str, arguments)], text=True)


def note(folder, expected):
    (folder / "expected.json").write_text(json.dumps(expected, indent=1, default=np.ndarray.tolist))


def train(work, name, before_answer):
    def relay(body):
        before_answer(unpack_json(wire.decode(body)["request"]), body)
        return respond(body, {"partition-id": 0})

    config = compose_config([*SETTINGS, f"data.path={work / 'stripes.zip'}"])
    execute(
        config,
        RunFolder(work / name),
        link_over(InProcessGrid(relay)),
        Reporter(print),
        resume=False,
    )


def store_runs(work):
    """A finished run, an interrupted one, and the state of a deployed site."""
    data, site = work / "data", work / "site"
    for domain in PALETTES:
        for pattern in CLASSES:
            write_stripes_into(data / domain / pattern, pattern, domain, 8)
    shutil.make_archive(work / "stripes", "zip", data)
    shutil.copytree(data / "rust", site / "data")
    (site / "policy.yaml").write_text(POLICY)

    def also_ask_the_deployed_site(request, body):
        if request["site"] == "rust-0" and request["round"] < 2:
            respond(body, {"policy": str(site / "policy.yaml")})

    def cut(request, body):
        if request["round"] == 2:
            raise PowerCut

    train(work, "finished", also_ask_the_deployed_site)
    with suppress(PowerCut):
        train(work, "interrupted", cut)
    probes = [np.array(Image.open(data / "zoo" / name / "0.png")) for name in CLASSES]
    predictions = fedwild.load(work / "finished").predict(probes)
    audit = json.loads(command("audit", site / "state", "--json"))
    note(work, {"predictions": predictions, "audit": audit})


def store_kits(work):
    command("provision", "--sites=dusk,paper,rust", "--host=fl.example.org", "--out", work / "kits")
    command("keygen", *sorted((work / "kits/sites").iterdir()))
    command("provision", "--out", work / "kits")


def store_monitor(work):
    """The state after one check of the finished run, and what a second check then finds."""
    folder = work / "monitor"
    data, state = folder / "data", folder / "state"
    batches = {"reference": ("rust", 20), "first": ("rust", 10), "second": ("dusk", 10)}
    for seed, (name, (palette, count)) in enumerate(batches.items(), start=1):
        for pattern in CLASSES:
            write_stripes_into(data / name / pattern, pattern, palette, count, seed)
    for name in ("first", "second"):
        shutil.make_archive(folder / name, "zip", data / name)
    check = ("monitor", work / "finished", "--window=20", "--json")
    command(*check, folder / "first.zip", "--reference", data / "reference", "--state", state)
    spare = shutil.copytree(state, data / "state")
    note(folder, json.loads(command(*check, folder / "second.zip", "--state", spare)))


def store_studies(work):
    """A holdout study and a search, with the arguments that take each of them up again."""
    shared = [*SMALL, "recipe=fedavg", "model.neck=8"]
    studies = {
        "holdout": [*shared, "--domains=rust,zoo"],
        "tune": [*shared, "--search=train.lr=log(0.01,0.2)", "--trials=2"],
    }
    for kind, arguments in studies.items():
        out = work / "studies" / kind
        command(kind, *arguments, f"data.path={work / 'stripes.zip'}", "--out", out)
    note(work / "studies", studies)


def store_models(work):
    """Runs of other kinds of model, each with an image and what it made of that image."""
    for name, own in MODELS.items():
        folder, data = work / "models" / name, work / "models" / "data" / name
        if name in KINDS:
            KINDS[name](data)
            own, image = (*own, f"data.path={data}"), data / "zoo/images/0.png"
        else:
            data.mkdir(parents=True)
            own = (*own, f"model.encoder={write_tiny_encoder(data)}")
            own, image = (*own, f"data.path={work / 'stripes.zip'}"), work / "data/zoo/down/0.png"
        shared = ("engine=inprocess", "rounds=6", "data.sites_per_domain=1", "data.holdout=zoo")
        command(
            "run", *shared, "train.batch_size=6", "train.epochs=6", *own, "--out", folder / "run"
        )
        (folder / "run/checkpoint.bin").unlink()  # It is as large as the model, and long done with.
        [prediction] = fedwild.load(folder / "run").predict(
            shutil.copy(image, folder / "image.png")
        )
        note(folder, prediction)


def store_planned(work):
    """Runs that planned themselves, each with an input and the line that was printed for it."""
    (encoder := work / "planned/data/encoder").mkdir(parents=True)
    write_tiny_encoder(encoder)
    for name, (write, pattern, settings) in PLANNED.items():
        folder, data = work / "planned" / name, work / "data"
        if write:
            write(data := work / "planned/data" / name)
        own = [each.format(encoder=encoder) for each in settings]
        shared = (f"data.path={data}", "data.holdout=zoo", "sites.policy=open", "workers=1")
        command("run", *shared, "data.calibration_share=0.3", *own, "--out", folder / "run")
        (folder / "run/checkpoint.bin").unlink()
        file = min(data.glob(pattern))
        asked = shutil.copy(file, folder / f"input{''.join(file.suffixes)}")
        note(folder, json.loads(command("predict", folder / "run", asked, "--format=jsonl")))


def main(work):
    stores = store_runs, store_kits, store_monitor, store_studies, store_models, store_planned
    for store in stores:
        store(work)
    shutil.copytree(work, Path(__file__).with_name(fedwild.__version__), ignore=LEFT_OUT)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
