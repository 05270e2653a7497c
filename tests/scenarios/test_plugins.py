"""The examples, and who may have a plug-in run."""

import json
import pickle
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import yaml

import fedwild
from client_app.handlers import respond
from fedwild import discovery
from fedwild.errors import FedWildError, InputError
from fedwild.installation import ROOT
from fedwild.messages import wire
from fedwild.messages.protocol import Request
from fedwild.messages.wire import pack_json, unpack_json
from fedwild.planning.compose import compose_config
from fedwild.plugins import loading

EXAMPLES = ROOT / "examples"
REGULARISER = EXAMPLES / "components" / "regulariser.py"
SMALL = ("engine=inprocess", "rounds=2", "data.image_size=12", "model.width=0.19")


def documented_arguments(file):
    text = file.read_text().partition("fedwild run ")[2].replace("\\\n", "")
    return shlex.split(text.partition("\n")[0].removesuffix('"""'))


@pytest.fixture
def plugin(tmp_path):
    def write(code, name="mine"):
        header = "import fedwild, torch\nfrom torch import nn\n"
        (file := tmp_path / f"{name}.py").write_text(header + textwrap.dedent(code))
        return f"plugins=[{file}]"

    return write


@pytest.mark.parametrize(
    "name", ["config/label_skew.yaml", "components/regulariser.py", "workflow/relay.py"]
)
def test_an_example_runs_by_its_own_command(command, monkeypatch, stripes, tmp_path, name):
    monkeypatch.chdir(ROOT)
    arguments = documented_arguments(EXAMPLES / name)
    quick = (
        *SMALL,
        "sites.policy=open",
        f"data.path={stripes}",
        *["without=[foogd]"] * ("regulariser" in name),
    )
    code, _, errors = command("run", *arguments, *quick, "--out", tmp_path / "run")
    assert (code, "went without" in errors) == (0, False), errors


def test_resuming_says_how_to_use_a_mended_plugin(command, plugin, stripes, tmp_path):
    source = REGULARISER.read_text().replace("Humility", "Mended")
    named, out = plugin(source.replace(".outputs", ".output")), ("--out", tmp_path / "run")
    settings = ("methods=[mended]", "recipe=fedavg", *SMALL, f"data.path={stripes}")
    assert command("run", named, *settings, *out)[0] == 1

    plugin(source)
    code, _, errors = command("run", "--resume", *out)
    assert code == 1
    assert "own copy of mine.py" in errors
    again = [Path(sys.executable).with_name("fedwild"), "run", named, "--resume", *out]
    assert subprocess.run(again, capture_output=True).returncode == 0
    assert (tmp_path / "run/plugins/mine.py").read_text() == (tmp_path / "mine.py").read_text()


def test_the_dials_example_learns_its_own_task(command, monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    arguments = documented_arguments(EXAMPLES / "components" / "dials.py")
    code, _, errors = command("run", *arguments, "engine=inprocess", "--out", tmp_path / "run")

    assert code == 0, errors
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    last = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    assert summary["all_seen"]["metrics"]["close_enough"] > 0.8
    assert list(last["weights"].values()) == pytest.approx([1 / 3] * 3)
    assert summary["classes"] == [], "the readings stay at the sites"
    image, reading, _ = sys.modules["fedwild_plugin_dials"].Dials(1000)[900]
    [answer] = fedwild.load(tmp_path / "run").predict(image)
    assert answer["outputs"] == pytest.approx([reading], abs=0.15)


def test_a_regulariser_is_short_and_is_the_term_that_it_says(train):
    assert len(REGULARISER.read_text().splitlines()) < 25
    own = (f"plugins=[{REGULARISER}]", "methods=[humility]")
    step = ("recipe=fedavg", "data.pool=true", "rounds=1", "train.epochs=1", "train.max_steps=1")
    step += ("train.max_grad_norm=null", "train.lr=1")
    plain = train(*step).weights["head.bias"]
    one, three = (train(*step, *own, f"humility.weight={w}").weights["head.bias"] for w in (1, 3))

    assert not one.equal(plain)
    torch.testing.assert_close(three - plain, 3 * (one - plain))
    with pytest.raises(InputError, match="Did you mean 'weight'"):
        compose_config([*own, "humility.wieght=1"])
    with pytest.raises(InputError, match="humility mixes a batch"):
        compose_config(["recipe=private", *own])


def test_a_workflow_passes_the_model_on_and_resumes(train_and_resume):
    relay = (f"plugins=[{EXAMPLES / 'workflow/relay.py'}]", "recipe=fedavg", "methods=[relay]")
    run, resumed = train_and_resume(*relay, "rounds=3")

    (_, _, first), (_, second, _), *_ = run.messages("train")
    torch.testing.assert_close(second["weights"]["neck.weight"], first["weights"]["neck.weight"])
    assert resumed.folder.model_file.read_bytes() == run.folder.model_file.read_bytes()


def test_an_aggregation_combines_and_keeps_its_state(train, train_and_resume, plugin, same_weights):
    own = plugin("""
        class Middle(fedwild.Aggregation):
            def combine(self, changes, shares):
                return changes.median(dim=0).values

        class Counting(fedwild.Aggregation):
            def revise(self, weights, state):
                state["rounds"] = state.get("rounds", torch.zeros(())) + 1
                weights["head.bias"].fill_(state["rounds"])
    """)
    median = train("recipe=fedavg", "methods=[median]").weights
    assert same_weights(train("recipe=fedavg", own, "methods=[middle]").weights, median)
    _, counted = train_and_resume("recipe=fedavg", own, "methods=[counting]", "rounds=3")
    assert counted.weights["head.bias"].tolist() == [3, 3, 3]


def test_a_plain_classifier_trains_and_is_pruned_if_it_can_be(train, plugin):
    own = plugin("""
        class Pooled(nn.Sequential):
            def __init__(self, num_classes):
                layers = nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 32, 3), nn.ReLU()
                pool = nn.AdaptiveAvgPool2d(1), nn.Flatten()
                super().__init__(*layers, *pool, nn.Linear(32, num_classes))

        class Flat(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv, self.dense = nn.Conv2d(3, 4, 3), nn.Linear(400, 16)

            def forward(self, images):
                return self.dense(self.conv(images).view(-1, 400))
    """)
    sites = train(own, "model=pooled", "sites.levels=[1,5]").summary["sites"]
    assert sites["paper-0"]["parameters"] < 0.25 * sites["dusk-0"]["parameters"]
    with pytest.raises(InputError, match=r"without=\[dapperfl\]"):
        train(own, "model=flat")
    assert train(own, "model=flat", "recipe=fedavg").summary["rounds"] == 2


def test_a_torchvision_data_set_is_read_again_when_its_files_change(train, plugin, own_stripes):
    own = plugin("""
        from torchvision import datasets, transforms

        def slides(folder) -> datasets.ImageFolder:
            return datasets.ImageFolder(folder, transforms.ToTensor())
    """)
    overrides = (
        own,
        f"data.path=slides:{own_stripes / 'rust'}",
        "data.holdout=null",
        "recipe=fedavg",
    )
    assert train(*overrides).summary["classes"] == ["across", "checks", "down"]
    shutil.rmtree(own_stripes / "rust" / "down")
    assert train(*overrides).summary["classes"] == ["across", "checks"]


@pytest.mark.parametrize(
    ("code", "overrides", "message"),
    [
        ("x = 1", [], "defines no part"),
        ("\n1 / 0", [], "at line 4: ZeroDivisionError"),
        ("class Median(fedwild.Aggregation): ...", [], "which FedWild has too"),
        (
            "class Twice(fedwild.Workflow):\n"
            " def take_round(self, r): r.train_sites(); r.train_sites()",
            ["methods=[twice]"],
            "twice in a round",
        ),
        (
            "class Rows(fedwild.Method):\n def penalty(self, m, b, f): return f.latents.sum(1)",
            ["methods=[rows]"],
            "tensor of one number",
        ),
        (
            "class Scaled(torch.utils.data.Dataset):\n def __len__(self): return 9\n"
            " def __getitem__(self, i): return torch.randn(3, 8, 8), i % 2",
            ["data.path=scaled:"],
            "item 0: .* no known black and white",
        ),
    ],
)
def test_a_mistake_in_a_plugin_is_named(train, plugin, code, overrides, message):
    with pytest.raises(FedWildError, match=message):
        train(plugin(code), "recipe=fedavg", *overrides)


@pytest.mark.parametrize(
    ("base", "line"),
    [
        ("Method", "order: int = 2"),
        ("Method", "order = 2"),
        ("Method", "penalty: float = 0.1"),
        ("Method", "source: str"),
        ("Aggregation", "min_sites: int = 3"),
        ("Workflow", "members: int = 3"),
        ("Task", "name: str = 'a'"),
    ],
)
def test_a_name_that_the_base_uses_is_refused(plugin, base, line):
    with pytest.raises(
        InputError, match=f"at line 3: Mine cannot .* '{line.split()[0].rstrip(':')}'"
    ):
        compose_config([plugin(f"class Mine(fedwild.{base}):\n {line}")])


def test_a_part_may_set_the_public_attributes_and_extend_its_own_base(plugin):
    own = plugin("""
        class _Base(fedwild.Method):
            per_example = True
            weight: float = 1

        class Lighter(_Base):
            weight: float = 0.5
    """)
    assert (
        compose_config([own, "recipe=private", "methods=[lighter]"]).methods["lighter"].weight
        == 0.5
    )


def test_a_run_from_elsewhere_runs_no_code_until_the_user_names_it(
    train, plugin, stripes, tmp_path
):
    own = plugin("class Tiny(nn.Flatten): ...")
    run = train(own, "model=tiny", "recipe=fedavg", "rounds=1").folder.path
    (tmp_path / "mine.py").unlink()
    assert len(fedwild.load(run).predict(stripes / "zoo")) == 60, "it has its own copy"

    copy = run / "plugins" / "mine.py"
    copy.write_text(f"{copy.read_text()}\nopen({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="code that you have not run here"):
        fedwild.load(run)
    assert not (tmp_path / "ran").exists()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDWILD_PLUGINS", str(copy))
        fedwild.load(run)
    assert (tmp_path / "ran").exists()


@pytest.fixture
def theirs(train, plugin, tmp_path, monkeypatch):
    """A run from another machine. Its plug-in leaves the file `ran` when it is loaded."""
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "their cache"))
    own = plugin(f"class Tiny(nn.Flatten): ...\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    run = train(own, "model=tiny", "recipe=fedavg", "rounds=1", out=tmp_path / "their run").folder
    for name in ("ran", "mine.py"):
        (tmp_path / name).unlink()
    loading._SOURCES.clear()
    discovery._ADDED.clear()
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return run


def test_no_command_runs_a_strangers_plugin_and_each_gives_the_words(theirs, command, stripes):
    run, file, copy = theirs.path, theirs.config_file, theirs.plugins_folder / "mine.py"
    for words in (
        ("run", "--from", run),
        ("run", "--resume", "--out", run),
        ("predict", run, stripes),
        ("evaluate", run, stripes),
        ("export", run, "--out", "new"),
        ("monitor", run, stripes / "zoo"),
        ("monitor", run),
        ("recalibrate", run, stripes / "zoo", "--out", "new"),
    ):
        code, _, errors = command(*words)
        assert (code, errors.split("\n")[-2].strip()) == (2, f"FEDWILD_PLUGINS='{copy}'"), words
    command("report", run, "--out", "page.html")
    for name in ("holdout", "tune", "run"):
        code, _, errors = command(name, "--config", file)
        assert (code, "names plug-in files" in errors) == (2, True)
    assert not Path("ran").exists()

    code, _, errors = command("run", "--config", file, *shlex.split(errors.split("\n")[-2]))
    assert (code, Path("ran").exists()) == (0, True), errors


def test_naming_a_strangers_plugin_lets_a_run_start_from_theirs(theirs, command):
    named = f"plugins=[{theirs.plugins_folder / 'mine.py'}]"
    code, _, errors = command("run", "--from", theirs.path, named)
    assert code == 0, errors


def test_a_simulated_node_runs_no_file_on_a_messages_word(theirs):
    document = yaml.safe_load(theirs.config_file.read_text())
    document["plugins"] = [str(theirs.plugins_folder / "mine.py")]
    request = Request(run="0" * 32, round=0, step="hello", config=document)
    body = wire.encode({"request": pack_json(request.model_dump(mode="json"))})
    reply = wire.decode(respond(body, {"partition-id": 0}))
    assert "have not run here" in unpack_json(reply["refusal"])["reason"]
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        "plugins: [trap.py]",
        "plugins: trap.py",
        "+plugins: [trap.py]",
        "'plugins=trap.py,': 1",
        "plugins: {a: trap.py}",
        "_target_: runpy.run_path",
        "model: {_target_: runpy.run_path, path_name: trap.py}",
        "recipe: ${oc.env:HOME}",
        "rounds: !!python/object/apply:runpy.run_path [trap.py]",
    ],
)
def test_a_written_config_runs_nothing(command, monkeypatch, tmp_path, text):
    monkeypatch.chdir(tmp_path)
    Path("trap.py").write_text("open('ran', 'w').close()")
    Path("theirs.yaml").write_text(text)
    assert command("run", "--config", "theirs.yaml")[0] == 2
    assert not Path("ran").exists()


def test_a_trusted_file_does_not_look_for_its_neighbours_in_a_strangers_folder(plugin, tmp_path):
    compose_config([plugin("class Tiny(nn.Flatten): ...")])
    (tmp_path / "theirs").mkdir()
    copy = (tmp_path / "mine.py").rename(tmp_path / "theirs" / "mine.py")
    assert loading.load_stored([str(copy)], copy.parent) == [str(copy)]
    assert sys.modules["fedwild_plugin_mine"].__file__ == str(tmp_path / "mine.py")


def test_a_config_reaches_a_studys_worker_with_its_plugins():
    config = compose_config([f"plugins=[{REGULARISER}]", "methods=[humility]", "humility.weight=2"])
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).methods['humility'].weight)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(config))
        == b"2.0\n"
    )


@pytest.fixture
def ask_site(tmp_path, stripes):
    def ask(document, **policy):
        policy = {
            "name": "a",
            "state": "state",
            "apps": "any",
            "data": {"default": str(stripes / "rust")},
        } | policy
        (file := tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy))
        request = Request(run="0" * 32, round=0, step="enrol", config=document)
        body = wire.encode({"request": pack_json(request.model_dump(mode="json"))})
        reply = wire.decode(respond(body, {"policy": str(file)}))
        return unpack_json(reply["refusal"])["reason"] if "refusal" in reply else reply

    return ask


def test_a_deployed_site_loads_only_what_it_has_installed_and_permitted(
    ask_site, tmp_path, monkeypatch
):
    config = compose_config(["recipe=fedavg", f"plugins=[{REGULARISER}]", "methods=[humility]"])
    document = config.for_deployed_sites().to_document()
    assert document["plugins"] == ["regulariser"]

    assert "does not list the plug-ins: regulariser" in ask_site(document)
    assert "cannot be loaded" in ask_site(document, plugins=["regulariser"])
    assert "count" in ask_site(document, plugins=[str(REGULARISER)])

    (trap := tmp_path / "regulariser.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "does not list" in ask_site(
        document | {"plugins": [str(trap)]}, plugins=[str(REGULARISER)]
    )
    assert not (tmp_path / "ran").exists()

    (package := tmp_path / "site-packages" / "lab-1.0.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[fedwild.plugins]\nregulariser = lab_parts\n")
    shutil.copy(REGULARISER, package.with_name("lab_parts.py"))
    monkeypatch.syspath_prepend(package.parent)
    assert "does not list" in ask_site(document)
    assert "count" in ask_site(document, plugins=["regulariser"])


def test_sites_need_no_plugin_that_only_the_server_runs_and_may_have_their_own_data(ask_site):
    dials, relay = EXAMPLES / "components/dials.py", EXAMPLES / "workflow/relay.py"
    own = ["methods=[equal_say,relay]", "round.selection=largest_first", "round.sites=2"]
    config = compose_config(["recipe=fedavg", f"plugins=[{dials},{relay}]", *own])
    document = config.for_deployed_sites().to_document()

    assert "count" in ask_site(document)
    own_data = {"domain": "brass", "data": {"default": "dials:8"}, "min_images": 1}
    reply = ask_site(document, plugins=[str(dials)], **own_data)
    assert len(unpack_json(reply["classes"])) == 4


def test_a_stored_search_cannot_name_a_plugin(command, small_overrides, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("trap.py").write_text("open('ran', 'w').close()")
    words = ("tune", *small_overrides("recipe=fedavg", "rounds=1"), "--out", "search")
    words += ("--search", "train.lr=log(0.01,0.1)", "--trials", 1)
    assert command(*words)[0] == 0
    summary = json.loads(Path("search/summary.json").read_text())
    summary["trials"][0] |= {"status": "running", "overrides": ["plugins=[trap.py]"]}
    Path("search/summary.json").write_text(json.dumps(summary))

    code, _, errors = command(*words)
    assert (code, "outside the search" in errors, Path("ran").exists()) == (2, True, False)
