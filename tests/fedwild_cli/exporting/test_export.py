import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fedwild.config.schema import Config
from fedwild.errors import FedWildError
from fedwild.installation import ROOT
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from server_app.report.record import Record

pytest.importorskip("onnxscript")

WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "fedwild", "fedwild_cli", "models", "onnx", "scipy"]))
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_example(export, images):
    arguments = [sys.executable, "-c", WITHOUT_TORCH, export / "predict.py", *images]
    return subprocess.run(arguments, cwd=export, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def export(default_run, tmp_path_factory):
    """Level 5 of the default run."""
    from fedwild_cli.commands.export import export

    out = tmp_path_factory.mktemp("export")
    export(default_run.folder.path, out, ["rounds=2"], level=5)
    return out


@pytest.fixture(scope="module")
def images(stripes, tmp_path_factory):
    """Familiar images, and strange ones of every kind that the example reads."""
    folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    colours = Image.fromarray(random.integers(256, size=(41, 17, 4), dtype=np.uint8))
    turned = Image.Exif()
    turned[0x0112] = 6
    colours.save(folder / "clear.png")
    colours.convert("RGB").save(folder / "turned.jpg", exif=turned)
    colours.convert("CMYK").save(folder / "print.jpg")
    colours.convert("RGB").convert("P").save(folder / "palette.gif")
    Image.fromarray(random.integers(1000, 4096, (9, 30), dtype=np.uint16)).save(folder / "deep.png")
    return [*sorted(folder.iterdir()), *sorted(stripes.glob("*/*/[01].png"))]


def test_onnxruntime_alone_gives_what_predict_gives(export, images, command):
    alone = run_example(export, images)
    assert alone.returncode == 0, alone.stderr
    _, printed, _ = command("predict", export / "run", *images, "--format", "jsonl")
    found, expected = ([*map(json.loads, text.splitlines())] for text in (alone.stdout, printed))
    assert len(found) == len(images)
    for got, wanted in zip(found, expected, strict=True):
        for key in ("probabilities", "ood_score"):
            assert got[key] == pytest.approx(wanted[key], abs=1e-4, rel=0)
        for key in ("path", "label", "prediction_set", "is_ood", "needs_review", "shift"):
            assert got[key] == wanted[key]
    assert {each["is_ood"] for each in found} == {True, False}


def test_the_example_reads_the_images_of_a_folder(export, images, tmp_path):
    (tmp_path / "night").mkdir()
    for name in ("night/A.PNG", "b.png", "._b.png", "notes.txt"):
        (tmp_path / name).write_bytes(images[-1].read_bytes())
    ended = run_example(export, [tmp_path])
    assert ended.returncode == 0, ended.stderr
    paths = [json.loads(line)["path"] for line in ended.stdout.splitlines()]
    assert paths == [str(tmp_path / "b.png"), str(tmp_path / "night/A.PNG")]


def test_the_example_says_when_a_folder_has_no_image(export, tmp_path):
    ended = run_example(export, [tmp_path])
    assert (ended.returncode, "no image" in ended.stderr) == (2, True)


def test_the_example_names_a_file_that_it_cannot_read_and_goes_on(export, images):
    ended = run_example(export, [export / "model.json", images[0]])
    assert (ended.returncode, len(ended.stdout.splitlines())) == (2, 1)
    assert "Cannot read" in ended.stderr


def test_a_level_has_a_fifth_of_the_parameters_and_thresholds_of_its_own(export, default_run):
    about, level = json.loads((export / "model.json").read_text()), RunFolder(export / "run")
    full = max(site["parameters"] for site in default_run.summary["sites"].values())
    assert about["level"] == 5
    assert about["parameters"] == pytest.approx(full / 5, rel=0.1)
    assert about["guard"]["ood_threshold"] == level.summary()["guard"]["ood_threshold"]
    assert level.summary()["guard"]["ood_edges"] != default_run.summary["guard"]["ood_edges"]
    assert level.summary()["privacy"]["covered_by_dp"] == []


def test_the_sites_state_stays_with_the_run_and_out_of_the_export(export, default_run):
    private = ("noise.key", "egress.jsonl", "*.csv", "ledger", "used")
    assert [file for name in private for file in export.rglob(name)] == []
    level = RunFolder(export / "run")
    state = Path(level.config().sites.state)
    assert state.is_relative_to(default_run.folder.path)
    before = (default_run.folder.sites_folder / "rust-0/egress.jsonl").read_text()
    after = (state / "rust-0/egress.jsonl").read_text()
    assert after.startswith(before)
    assert after != before
    assert level.summary()["parent"]["same_ledgers"]


def test_the_card_has_the_levels_figures_and_the_parents_privacy(export):
    card, zoo = (
        (export / "MODEL_CARD.md").read_text(),
        RunFolder(export / "run").summary()["domains"]["zoo"],
    )
    assert f"| zoo | unseen | {zoo['n']} | {zoo['metrics']['accuracy']:.1%} (" in card
    assert "14 rounds" in card
    assert "not differentially private" in card
    assert "at most epsilon 1 at delta 1e-05. That covers: descriptor." in card


@pytest.mark.parametrize(("same_ledgers", "total"), [(True, 1.5), (False, 2.5)])
def test_epsilon_adds_up_over_runs_that_shared_no_ledger(export, same_ledgers, total):
    from fedwild_cli.exporting.card import model_card

    record = Record.load(RunFolder(export / "run"))
    record.summary["sites"]["dusk-0"]["epsilon"] = 1.5
    record.summary["parent"]["same_ledgers"] = same_ledgers
    card = model_card(json.loads((export / "model.json").read_text()), Config(), record)
    assert f"at most epsilon {total} " in card


def test_names_stay_text_in_the_card(export):
    from fedwild_cli.exporting.card import model_card

    about = json.loads((export / "model.json").read_text())
    about["classes"] = ["<script>", "a|b\n# c", "![x](http://y)"]
    card = model_card(about, Config(), Record.load(RunFolder(export / "run")))
    assert r"\<script\>, a\|b\\n# c and !\[x\](http:\//y)" in card


def test_the_card_credits_a_public_encoder(export):
    from fedwild_cli.exporting.card import model_card

    about = json.loads((export / "model.json").read_text())
    about["encoder"] = {"name": "facebook/dinov2-small", "frozen": True}
    card = model_card(about, Config(), Record.load(RunFolder(export / "run")))
    assert "| Encoder | facebook/dinov2-small, frozen (DINOv2-small, by Oquab" in card


def test_no_file_names_a_path_of_this_machine(export):
    for name in ("model.onnx", "model.json", "MODEL_CARD.md"):
        content = (export / name).read_bytes()
        assert not any(str(path).encode() in content for path in (ROOT, export.parent, sys.prefix))


def test_a_graph_that_differs_from_pytorch_is_refused(export, default_run):
    from fedwild_cli.exporting.bundle import require_agreement
    from fedwild_cli.exporting.graph import Deployed

    other = Deployed(TrainedModel.load(default_run.folder))
    with pytest.raises(FedWildError, match="differs from PyTorch"):
        require_agreement((export / "model.onnx").read_bytes(), other)


def test_a_detector_fitted_to_other_weights_is_refused(export, default_run, command, tmp_path):
    run = RunFolder(shutil.copytree(export / "run", tmp_path / "run"))
    shutil.copy(default_run.folder.guard_file, run.guard_file)
    code, _, error = command("export", run.path, "--out", tmp_path / "out")
    assert (code, "other weights" in error) == (2, True)
    assert not (tmp_path / "out").exists()


def test_nothing_is_overwritten(export, default_run, command, stripes):
    for out, cause in ((export, "holds a finished export"), (stripes, "is not empty")):
        code, _, error = command("export", default_run.folder.path, "--out", out)
        assert (code, cause in error) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--level", "6"], "from 1 to 5"),
        (["rounds=3"], "Add --level"),
        (["--level", "2", "model.width=2"], "Leave model.width as it was"),
    ],
)
def test_wrong_requests_are_refused(default_run, command, tmp_path, arguments, cause):
    code, _, error = command("export", default_run.folder.path, "--out", tmp_path, *arguments)
    assert (code, cause in error) == (2, True)


def test_a_deployed_run_is_told_how_its_sites_can_make_the_level(default_run, command, tmp_path):
    run = RunFolder(shutil.copytree(default_run.folder.path, tmp_path / "run"))
    run.summary_file.write_text(json.dumps(run.summary() | {"simulated": False}))
    code, _, error = command("export", run.path, "--level", "3", "--out", tmp_path / "out")
    assert code == 2
    assert f"fedwild run --from {run.path} model.level=3" in error


def test_no_privacy_budget_is_spent_unasked(default_run, command, tmp_path):
    arguments = ("--level", "3", "methods=[dp_descriptors]", "--out", tmp_path)
    code, _, error = command("export", default_run.folder.path, *arguments)
    assert (code, "add dp_descriptors.epsilon=EPS" in error) == (2, True)
