"""A tiny federation that trains in a second, and ways to run, watch and disturb it."""

import functools
import gc
import itertools
import json
import os
import shutil
import signal
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

# Collecting garbage as often as Python would takes a tenth of the time, with torch's many objects.
gc.set_threshold(50_000, 20, 100)

CLASSES = ("across", "checks", "down")
PALETTES = {
    "dusk": ((20, 20, 70), (90, 90, 160)),
    "paper": ((250, 250, 250), (10, 10, 10)),
    "rust": ((200, 80, 20), (250, 200, 60)),
    "zoo": ((30, 120, 30), (160, 220, 140)),
}
SMALL = (
    "engine=inprocess",
    "sites.policy=open",
    "rounds=2",
    "data.image_size=12",
    "data.sites_per_domain=1",
    "sites.levels=[1,2,3,4,5]",
    "model.width=0.19",
    "train.epochs=2",
    "train.batch_size=16",
)
QUICK_FOOGD = {
    "refresh_every": 1,
    "refresh_exchanges": 1,
    "final_exchanges": 2,
    "local_steps": 2,
    "langevin_steps": 2,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give tests that share a run, or else a file, to one process, which makes fixtures once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            shared = (name for name in ("default_run", "task_run") if name in item.fixturenames)
            item.add_marker(pytest.mark.xdist_group(next(shared, item.module.__name__)))


def pytest_collection_finish():
    """Spare every later collection of garbage a walk through all that the tests have imported."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDWILD_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FLWR_TELEMETRY_ENABLED", "0")
        # Workers that the clock started would miss the tests' patches.
        patch.setattr("strategies.sites.in_process.SECONDS_ALONE", float("inf"))
        patch.setenv("FEDWILD_APPS_CHECKED", "1")  # As for the sites that `fedwild serve` starts.
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test can tell what has reached the disk, and every message of a run would wait for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(scope="session", autouse=True)
def messages_outside_flower():
    from fedwild.flower_internals import stand_in_for_flowers_runtime

    stand_in_for_flowers_runtime()


@pytest.fixture(scope="session", autouse=True)
def repeatable_noise():
    """Simulated sites in this process share a secret, so that two private runs can be compared."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("client_app.site.kept_secret", lambda file: b"known to the tests")
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible_children():
    """Tests that a shell starts in the background ignore Ctrl-C, and would pass that on."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_plugins_left():
    yield
    from fedwild import discovery
    from fedwild.plugins import loading

    discovery._ADDED.clear()
    loading._SOURCES.clear()


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("FEDWILD_TEST_DATA")):
        pytest.skip("FEDWILD_TEST_DATA is not set")
    return Path(folder).absolute()


def write_stripes_into(folder, pattern, palette, count, seed=0):
    """Write `count` striped images into a class folder, in a domain's colours."""
    rng = np.random.default_rng([seed, *folder.name.encode(), *palette.encode()])
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        rows, columns = (np.indices((12, 12)) + rng.integers(4, size=(2, 1, 1))) // 2 % 2
        mask = {"across": rows, "down": columns, "checks": rows ^ columns}[pattern]
        pixels = np.array(PALETTES[palette])[mask] + rng.normal(0, 8, (12, 12, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.png")


@pytest.fixture(scope="session")
def write_stripes():
    return write_stripes_into


@pytest.fixture(scope="session")
def stripes(tmp_path_factory, write_stripes):
    """Four domains of three classes, 20 images each."""
    root = tmp_path_factory.mktemp("stripes")
    for domain, pattern in itertools.product(PALETTES, CLASSES):
        write_stripes(root / domain / pattern, pattern, domain, 20)
    return root


@pytest.fixture(scope="session")
def photos(stripes, tmp_path_factory):
    """The stripes, large enough to be planned as photographs."""
    root = shutil.copytree(stripes, tmp_path_factory.mktemp("photos") / "data")
    for file in root.rglob("*.png"):
        Image.open(file).resize((96, 96), Image.Resampling.NEAREST).save(file)
    return root


def write_tiny_encoder(folder):
    """Fill a folder like that of a published DINOv2, with two blocks of random weights."""
    from safetensors.numpy import save_file

    width, shapes = 16, {"embeddings.cls_token": (1, 1, 16), "embeddings.mask_token": (1, 16)}
    shapes["embeddings.position_embeddings"] = (1, 10, width)
    layers = {"embeddings.patch_embeddings.projection": (width, 3, 4, 4), "layernorm": (width,)}
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{name}"] = (width, width)
        layers |= {f"{block}.mlp.fc1": (4 * width, width), f"{block}.mlp.fc2": (width, 4 * width)}
        layers |= {f"{block}.norm{n}": (width,) for n in (1, 2)}
        shapes |= {f"{block}.layer_scale{n}.lambda1": (width,) for n in (1, 2)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    about = {"model_type": "dinov2", "hidden_size": width, "patch_size": 4}
    about |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(about))
    return folder


def write_tiny_resnet(folder):
    import timm
    from safetensors.torch import save_file

    network = timm.create_model("test_resnet", zero_init_last=False)
    save_file(network.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": "test_resnet"}))
    return folder


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return write_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def small_overrides(stripes, tiny_encoder, tmp_path_factory):
    """Return overrides that shrink a run to three sites on the stripes, then the given ones."""
    from fedwild.planning.compose import compose_config

    @functools.cache
    def tiny_resnet():
        return write_tiny_resnet(tmp_path_factory.mktemp("resnet"))

    def small(*overrides):
        chosen = [*SMALL, f"data.path={stripes}", "data.holdout=zoo", *overrides]
        config = compose_config(chosen)
        if config.recipe == "fleet":
            chosen = [f"model.encoder={tiny_resnet()}", *chosen]
        elif config.model.name == "pretrained":
            chosen = [f"model.encoder={tiny_encoder}", *chosen]
        elif config.model.name != "small_cnn" and config.recipe.startswith(("dapperfl_", "foogd_")):
            chosen = ["model=small_cnn", *chosen]  # The papers' networks are slow even when narrow.
        elif config.recipe == "irm":
            chosen = ["train.lr=0.05", *chosen]  # Its own is for one step a round.
        if "foogd" in config.methods:
            chosen = [*(f"foogd.{key}={value}" for key, value in QUICK_FOOGD.items()), *chosen]
        return chosen

    return small


@dataclass
class Run:
    """A run's folder, with every request and reply that crossed the wire."""

    folder: object
    traffic: list = field(default_factory=list)
    events: list = field(default_factory=list)

    @property
    def summary(self):
        return self.folder.summary()

    @property
    def weights(self):
        from safetensors.torch import load_file

        return load_file(self.folder.model_file)

    def messages(self, step):
        """Return (request, what the site got, what it sent) for each message of a step."""
        from fedwild.messages import wire

        return [
            (request, wire.decode(asked), wire.decode(answered))
            for request, asked, answered in self.traffic
            if request["step"] == step
        ]


@pytest.fixture(scope="session")
def train(tmp_path_factory, small_overrides):
    """Run in this process. `tamper(request, reply)` may change a reply, or raise."""
    from client_app.handlers import respond
    from fedwild.messages import wire
    from fedwild.messages.wire import unpack_json
    from fedwild.planning.compose import compose_config
    from fedwild.runs.folder import RunFolder
    from server_app.reporting import Reporter
    from server_app.run import execute
    from strategies.sites.in_process import InProcessGrid
    from strategies.sites.link import link_over

    def train(*overrides, tamper=None, out=None, resume=False, respond=respond):
        run = Run(RunFolder(out or tmp_path_factory.mktemp("run")))

        def relay(body):
            request = unpack_json(wire.decode(body)["request"])
            answer = respond(body, {"partition-id": 0})
            if tamper and (changed := tamper(request, wire.decode(answer))) is not None:
                answer = changed if isinstance(changed, bytes) else wire.encode(changed)
            run.traffic.append((request, body, answer))
            return answer

        config = compose_config(small_overrides(*overrides))
        execute(
            config,
            run.folder,
            link_over(InProcessGrid(relay)),
            Reporter(run.events.append),
            resume=resume,
        )
        return run

    return train


class PowerCut(BaseException):
    pass


@pytest.fixture(scope="session")
def train_and_resume(train, tmp_path_factory):
    """Return a run, and another that resumed from what a power cut in round 2 would have left."""

    def train_and_resume(*overrides, **resuming):
        whole, cut = (tmp_path_factory.mktemp(name) for name in ("whole", "cut"))

        def keep(request, reply):
            # After the round's last reply, every site remembers a round that will be done again.
            if (request["step"], request["round"]) == ("train", 2):
                shutil.rmtree(cut)
                shutil.copytree(whole, cut, ignore=shutil.ignore_patterns(".*"))

        unbroken = train(*overrides, out=whole, tamper=keep)
        resumed = train(*overrides, out=cut, resume=True, **resuming)
        assert resumed.messages("train")[0][0]["round"] == 2
        return unbroken, resumed

    return train_and_resume


@pytest.fixture(scope="session")
def default_run(train):
    return train(
        "rounds=12",
        "model.width=0.75",
        "train.epochs=3",
        "train.batch_size=8",
        "sites.levels=[1,3,5]",
        "data.calibration_share=0.25",
    )


@pytest.fixture(scope="session")
def task_overrides(tmp_path_factory):
    """Return the overrides of a tiny run of a task: two sites, and the domain `zoo` unseen."""
    from tests.generated_tasks import KINDS, SETTINGS

    @functools.cache
    def data(write):
        write(root := tmp_path_factory.mktemp("generated"))
        return root

    def overrides(task):
        write, own = KINDS[task], SETTINGS.get(task, ())
        return [f"task={task}", f"data.path={data(write)}", *SETTINGS["all"], *own]

    return overrides


@pytest.fixture(scope="session")
def task_run(train, task_overrides):
    """Return a task's finished run, which has barely trained. It is shared, so only read it."""
    return functools.cache(lambda task: train(*task_overrides(task), "sites.send_samples=true"))


@pytest.fixture(scope="session")
def same_weights():
    def same(first, second):
        return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)

    return same


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `fedwild` in this process, and return its exit code, output and error output."""
    from fedwild_cli.main import main

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedwild", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return command
