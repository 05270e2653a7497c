"""What a deployed site refuses, and what it keeps to itself."""

import errno
import json
import shutil

import pytest

from client_app import handlers as responding
from client_app.policy import APPS_CHECKED, load_policy
from fedwild.errors import FileExceedsMemory, InputError
from fedwild.messages import wire
from fedwild.messages.protocol import Request
from fedwild.messages.wire import pack_json, unpack_json
from fedwild.planning.compose import compose_config

SECRET = "Jane-Roe-1961"


@pytest.fixture
def ask(tmp_path, stripes):
    """Return the bytes with which a site answers a step, under a policy and a run's overrides."""

    def ask(step, *overrides, **policy):
        document = {"name": "a", "state": "state", "data": {"default": str(stripes / "rust")}}
        (tmp_path / "policy.yaml").write_text(json.dumps(document | {"apps": "any"} | policy))
        config = compose_config(["data.image_size=12", "model.width=0.25", *overrides])
        request = Request(run="0" * 32, round=0, step=step, config=config.to_document())
        body = wire.encode({"request": pack_json(request.model_dump(mode="json"))})
        return responding.respond(body, {"policy": str(tmp_path / "policy.yaml")})

    return ask


def reason(reply):
    return unpack_json(wire.decode(reply)["refusal"])["reason"]


@pytest.mark.parametrize(
    ("policy", "overrides", "words"),
    [
        ({}, ["data.name=xrays"], "no data set 'xrays'"),
        ({"methods": ["dapperfl"]}, [], "does not permit bn_recalibration,calibration"),
        ({"channels": ["count", "metrics"]}, [], "channels leave: weights"),
        ({"privacy": {"require_dp": True, "budget": 8}}, [], "requires DP"),
        ({"privacy": {"require_secure_sum": True}}, [], "requires secure sums"),
        ({}, ["recipe=split"], "`opt_in: [activations, labels]`"),
        ({"opt_in": ["activations"]}, ["recipe=split"], "`opt_in: [labels]`"),
        ({}, ["methods=[adversarial_align]"], "`opt_in: [latent_moments]`"),
        ({"apps": "installed"}, [], "not started by `fedwild serve`"),
        ({"device": {"level": 3}}, ["recipe=fedavg"], "level 3"),
        ({"apps": ["0" * 64]}, [], "not started by `fedwild serve`"),
    ],
)
def test_a_run_that_asks_for_more_is_refused_with_the_reason(
    ask, monkeypatch, policy, overrides, words
):
    monkeypatch.delenv(APPS_CHECKED, raising=False)
    assert words in reason(ask("hello", *overrides, **policy))


def test_a_run_that_would_overspend_the_budget_is_refused_at_the_start(ask):
    assert "budget is too small" in reason(ask("enrol", privacy={"budget": 0.01}))


def test_pinned_apps_are_no_obstacle_where_the_pins_are_enforced(ask, monkeypatch):
    monkeypatch.setenv(APPS_CHECKED, "1")
    assert "profile" in wire.decode(ask("hello", apps=["0" * 64]))


def test_a_run_cannot_choose_the_sites_paths(ask, stripes, tmp_path):
    elsewhere = [f"data.path={stripes}", f"sites.state={tmp_path / 'elsewhere'}"]
    own = wire.decode(ask("enrol"))["count"]["images"]
    assert wire.decode(ask("enrol", *elsewhere))["count"]["images"] == own
    assert not (tmp_path / "elsewhere").exists()


def test_an_optional_channel_that_may_not_leave_is_left_out(ask):
    channels = ["count", "weights", "metrics", "layer_moments", "class_moments", "histograms"]
    assert set(wire.decode(ask("enrol", "recipe=fedavg", channels=channels))) == {"count"}


@pytest.mark.parametrize("damaged", [1, 30])
def test_damaged_files_are_named_at_the_site_alone(ask, stripes, tmp_path, capsys, damaged):
    data = shutil.copytree(stripes / "rust", tmp_path / "data")
    for index in range(damaged):
        (data / "down" / f"{SECRET}-{index}.png").write_bytes(b"not an image")
    reply = ask("enrol", data={"default": "data"})
    assert ("refusal" in wire.decode(reply)) == (damaged == 30)
    assert SECRET.encode() not in reply
    assert SECRET in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (ValueError(SECRET), "The reason is in the site's own log"),
        (OSError(errno.ENOSPC, "No space left on device", SECRET), "Its disk is full"),
        (MemoryError(SECRET), "out of memory"),
        (FileExceedsMemory(SECRET), "out of memory"),
    ],
)
def test_exception_text_stays_at_the_site(ask, monkeypatch, capsys, error, words):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(responding, "answer_for", fail)
    reply = ask("enrol")
    assert words in reason(reply)
    assert SECRET.encode() not in reply
    assert SECRET in capsys.readouterr().err


def test_a_broken_policy_lets_nothing_out(ask):
    reply = ask("enrol", **{SECRET: 1})
    assert "policy file cannot be used" in reason(reply)
    assert SECRET.encode() not in reply


def test_a_node_without_a_policy_says_how_to_give_it_one():
    request = Request(run="0" * 32, round=0, step="hello", config={})
    body = wire.encode({"request": pack_json(request.model_dump(mode="json"))})
    assert "--node-config" in reason(responding.respond(body, {}))


def test_a_site_that_opts_in_takes_part_in_split_learning(ask):
    assert "profile" in wire.decode(ask("hello", "recipe=split", opt_in=["activations", "labels"]))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("chanels: []", "Did you mean 'channels'"),
        ("apps: [abc]", "`installed`, `any`, or a list"),
        ("format: 2", "format"),
        ("privacy: {require_dp: true}", "without a cap on epsilon"),
        (
            "privacy: {require_dp: true, budget: 8}\nprivacy: {budget: 8}",
            "'privacy' is given twice, on lines 4 and 5",
        ),
        ("privacy:\n  budget: 1\n  budget: 9", "'budget' is given twice"),
        ("channels:", "channels.*empty"),
        ("methods: ~", "methods.*empty"),
        ("apps:", "apps"),
        ("min_images:", "min_images"),
        ("secure_sum: {key: ''}", "empty"),
        ("secure_sum: {key: $HOME/key}", "no variables"),
        ("privacy:\n  budget: # to be agreed", "privacy.budget.*empty"),
        ("privacy:\n  # budget: 8", "privacy"),
    ],
)
def test_a_mistake_in_a_policy_is_named(tmp_path, line, words):
    (tmp_path / "policy.yaml").write_text(f"name: a\nstate: s\ndata: {{default: d}}\n{line}\n")
    with pytest.raises(InputError, match=words):
        load_policy(tmp_path / "policy.yaml")


@pytest.mark.parametrize("name", ["007", "no", "1.10", "0x1F", "2024-01-02", "1_000", "12:30"])
def test_a_policy_means_what_it_says(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "policy.yaml").write_text(
        f"name: {name}\nstate: ~/x\ndata: {{010: ~/images}}\nclasses: [{name}]\nmin_images: 010\n"
        "privacy: {budget: 8, delta: 1e-6, require_dp: yes}\nsend_samples: off\n"
    )
    policy = load_policy(tmp_path / "policy.yaml")
    assert (policy.name, policy.classes, policy.min_images) == (name, [name], 10)
    assert (policy.state, policy.data) == (tmp_path / "home/x", {"010": tmp_path / "home/images"})
    assert (policy.privacy.delta, policy.privacy.require_dp) == (1e-6, True)
    assert not policy.send_samples


@pytest.fixture
def table(tmp_path, stripes):
    """The policy's data: a table with numbered splits, in which one patient has a test image."""
    images = sorted((stripes / "rust").rglob("*.png"))
    rows = [f"{path},{path.parent.name},x,p{n},{int(n == 0)}" for n, path in enumerate(images)]
    (tmp_path / "list.csv").write_text("\n".join(["path,kind,hiv,patient_id,split", *rows]))
    settings = {"label_column": "kind", "split_values": ["0:train", "1:test"]}
    return {"data": {"default": "list.csv"}, "data_settings": {"default": settings}}


def test_only_a_site_says_how_its_table_is_read(ask, table, tmp_path):
    assert b"checks" in ask("enrol", **table)
    assert "data.label_column" in reason(ask("enrol", "data.label_column=hiv", **table))
    [listed] = (tmp_path / "state/used").glob("*/*.csv")
    assert listed.read_text().count(",test,") == 1
    (tmp_path / "policy.yaml").write_text(
        "{name: a, state: s, data: {default: x}, data_settings: {default: {test_share: 0}}}"
    )
    with pytest.raises(InputError, match="cannot set 'test_share'"):
        load_policy(tmp_path / "policy.yaml")


def test_a_patient_in_two_splits_is_named_at_the_site_alone(ask, table, tmp_path, capsys):
    text = (tmp_path / "list.csv").read_text()
    (tmp_path / "list.csv").write_text(
        text.replace("p0,", f"{SECRET},").replace("p1,", f"{SECRET},")
    )
    assert SECRET.lower() not in reason(ask("enrol", **table)).lower()
    assert f"'{SECRET.lower()}' is in train and test" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("privacy: {budget: 1}\nprivacy: {delta: 0.001}", "'privacy' is given twice"),
        ("data:\n  holdout:\n", "'holdout', on line 2, has no value"),
    ],
)
def test_a_config_file_fails_closed_too(command, tmp_path, text, words):
    (tmp_path / "run.yaml").write_text(text)
    code, _, error = command("run", "--config", tmp_path / "run.yaml", "--out", tmp_path / "run")
    assert (code, words in error) == (2, True)
