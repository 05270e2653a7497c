"""The code that a GPU runs, on a stand-in for one. None of this shows that real CUDA works."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fedwild import machine
from fedwild.errors import InputError
from fedwild.privacy import device_noise
from fedwild.privacy.keystream import Keystream
from fedwild.privacy.noise import BLOCK, Noise
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.training import augmentation, trainer
from fedwild.training.task import Task
from server_app.launching import config_for
from server_app.reporting import Reporter
from tests.fake_gpu import CPU, GPU, fake_gpu

SHORT = ("rounds=1", "train.epochs=1", "train.max_steps=2", "train.batch_size=8")
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nMore."


@pytest.fixture
def waits():
    with fake_gpu() as counted:
        yield counted


@pytest.fixture(scope="module")
def two_domains(write_stripes, tmp_path_factory):
    root = tmp_path_factory.mktemp("two")
    for domain, count in (("dusk", 40), ("rust", 40), ("zoo", 4)):
        for pattern in ("across", "down"):
            write_stripes(root / domain / pattern, pattern, domain, count)
    return root


def explain(command, run, image, out):
    code, _, errors = command("predict", run.path, image, "--explain", out)
    assert code == 0, errors
    assert list(out.rglob("*.png"))


def test_the_planned_default(waits, monkeypatch, tiny_encoder, two_domains, command, tmp_path):
    from fedwild_cli.exporting.graph import Deployed
    from fedwild_cli.launch.simulation import run_in_process

    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "cache"))  # So that it encodes.
    monkeypatch.setattr("fedwild.encoders.checkpoints.fetch", lambda _, name: tiny_encoder / name)
    monkeypatch.setattr("fedwild.planning.rules.SIZES", (12, 16, 20))
    photos = shutil.copytree(two_domains, tmp_path / "photos")
    for file in photos.rglob("*.png"):  # Tiny images would be trained on from scratch.
        Image.open(file).resize((96, 96), Image.Resampling.NEAREST).save(file)
    config = config_for([f"data.path={photos}", "data.holdout=zoo"])
    run_in_process(config, run := RunFolder(tmp_path / "run"), Reporter(lambda _: None))

    assert "closed_form" in run.config().methods
    assert (run.path / "sites/dusk-0/suspects.csv").exists()
    assert any(place.startswith("fedwild/encoders/features.py") for place in waits)
    explain(command, run, two_domains / "zoo/down/0.png", tmp_path / "said")
    # An export is traced on the CPU, though the process's one encoder was last on the GPU.
    assert not any(each.is_cuda for each in Deployed(TrainedModel.load(run)).parameters())


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_findings_and_values(waits, train, task_overrides, task, command, tmp_path):
    settings = task_overrides(task)
    run = train(*settings[:2], "recipe=closed_form", "data.image_size=12", *SHORT)
    assert run.messages("train")
    image = next(Path(run.folder.config().data.path).rglob("*.png"))
    explain(command, run.folder, image, tmp_path)


def test_dp_sgd_draws_the_cpus_noise_on_the_gpu(train, two_domains, monkeypatch):
    monkeypatch.setattr(Noise, "keyed", lambda *release: Noise.seeded(0))  # Whatever the config.
    private = ("recipe=fedavg", "methods=[dp_sgd]", f"data.path={two_domains}", *SHORT)
    expected = train(*private).weights
    monkeypatch.delattr(Noise, "normal")
    with fake_gpu():
        found = train(*private).weights
    torch.testing.assert_close(found, expected)


def test_a_planted_mixing_is_caught(waits, train, two_domains, monkeypatch):
    monkeypatch.setattr(augmentation, "to_device", lambda tensor, target: tensor)
    with pytest.raises(Exception, match="same device"):
        train("recipe=scratch", f"data.path={two_domains}", *SHORT)


@pytest.mark.parametrize(
    "mixing",
    [
        lambda here, there: here + there,
        lambda here, there: torch.cat([there[1:] * 2, here]),
        lambda here, there: here[there.long()],
        lambda here, there: here.sum().add_(there.sum()),
        lambda here, there: torch.nn.Linear(2, 1)(there),
        lambda here, there: there.numpy(),
        lambda here, there: there.long() @ there.long(),
        lambda here, there: torch.rand(2, device=there.device, generator=torch.Generator()),
    ],
)
def test_the_stand_in_refuses_what_cuda_does(waits, mixing):
    with pytest.raises((RuntimeError, TypeError), match="cuda"):
        mixing(torch.ones(2), torch.ones(2).to(GPU))


def test_training_from_scratch_reads_ahead_and_no_step_waits(
    waits, train, two_domains, monkeypatch, command, tmp_path
):
    step, collate, added, readers = trainer.Stepper.step, Task.collate, [], []

    def watched_step(*arguments):
        before = waits.copy()
        step(*arguments)
        added.append(waits - before)

    def watched_collate(*arguments):
        readers.append(threading.current_thread())
        return collate(*arguments)

    monkeypatch.setattr(trainer.Stepper, "step", watched_step)
    monkeypatch.setattr(Task, "collate", watched_collate)
    run = train("recipe=scratch", f"data.path={two_domains}", *SHORT)
    assert waits
    assert added == [{}] * 4
    assert threading.current_thread() not in readers
    explain(command, run.folder, two_domains / "zoo/down/0.png", tmp_path)


@pytest.mark.parametrize(("has_it", "device"), [(True, GPU), (False, GPU), (True, CPU)])
def test_bfloat16_is_automatic_only_on_a_gpu_that_has_it(monkeypatch, has_it, device):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_it)
    assert trainer.mixes_precision("auto", device) == (has_it and device == GPU)


@pytest.mark.parametrize("start", [0, 3, 8 * 2**31 - 5, 8 * 2**32 - 5])
def test_torchs_chacha20_is_cryptographys(start):
    own, oracle = Keystream(bytes(range(200, 232))), Keystream(bytes(range(200, 232)))
    own.advance(start), oracle.advance(start)
    for count in (1, 1000, 7):
        found = device_noise.words_on(CPU, own, count)
        assert found.numpy().tobytes() == oracle.words(count).tobytes()


def test_a_gpus_noise_is_the_cpus_call_after_call(waits, monkeypatch):
    monkeypatch.setattr(device_noise, "_AT_ONCE", 2 * BLOCK)
    own, oracle = Noise.seeded(1), Noise.seeded(1)
    for count in (5, BLOCK, 3 * BLOCK + 11):
        found = device_noise.normal_on(GPU, own, count, 3.0)
        assert found.is_cuda
        np.testing.assert_allclose(found.cpu().numpy(), oracle.normal(count, 3.0), atol=1e-12)
        assert np.array_equal(own.uniform(3), oracle.uniform(3))


def test_a_gpu_that_gets_chacha20_wrong_is_not_asked_for_noise(waits, monkeypatch):
    monkeypatch.setattr(device_noise, "_rotated", lambda words, bits: words)
    check = device_noise._computes_chacha20.__wrapped__
    monkeypatch.setattr(device_noise, "_computes_chacha20", check)
    found = device_noise.normal_on(GPU, Noise.seeded(1), 9, 1.0)
    assert np.array_equal(found.cpu().numpy(), Noise.seeded(1).normal(9, 1.0))


def device_for(choice):
    return machine.prepare_device(choice, torch.get_num_threads())


def test_a_working_gpu_is_used_unless_the_cpu_is_chosen(waits):
    assert [*map(device_for, ["auto", "cuda", "cuda:0", "cpu"])] == [GPU, GPU, GPU, CPU]
    assert (machine.has_gpu_hardware(), machine.gpu_fault()) == (True, None)


def test_a_gpu_without_kernels_is_passed_over_or_refused(waits, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError(NO_KERNEL)

    monkeypatch.setattr(torch, "conv2d", fail)
    assert device_for("auto") == device_for("auto") == CPU
    (said,) = capsys.readouterr().err.splitlines()
    assert "on the CPU" in said
    assert "no kernel image" in said
    with pytest.raises(InputError, match=r"no kernel image.*supports this GPU"):
        device_for("cuda")
    assert machine.has_gpu_hardware()


def test_no_gpu_is_no_news_unless_one_is_named(waits, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert (device_for("auto"), capsys.readouterr().err) == (CPU, "")
    with pytest.raises(InputError, match="sees no GPU"):
        device_for("cuda")


@pytest.mark.parametrize(("name", "fault"), [("cuda:1", "is cuda:0"), ("gpu", "names no GPU")])
def test_a_wrong_name_is_refused(waits, name, fault):
    with pytest.raises(InputError, match=fault):
        device_for(name)
