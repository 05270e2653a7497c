import pytest
import yaml

from fedwild.errors import InputError
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from server_app.launching import config_for, with_config_file


@pytest.fixture
def from_file(tmp_path):
    def compose(text, *overrides):
        (file := tmp_path / "mine.yaml").write_text(text)
        return config_for(*with_config_file(file, overrides))

    return compose


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("format: 1\nrounds: 5", "rounds=5"),
        (
            "recipe: fedrep\ntrain: {lr: 1e-3, max_grad_norm: null}",
            "recipe=fedrep train.lr=0.001 train.max_grad_norm=null",
        ),
        ("task: detection\nmodel: faster_rcnn", "task=detection model=faster_rcnn"),
        (
            "recipe: private\nmethods: [moon]\nmodel: {neck: 16}",
            "recipe=private methods=[moon] model.neck=16",
        ),
        ("task: depth\nmodel: {name: deeplabv3}", "task=depth model=deeplabv3"),
        ("sites: {levels: [1, 5]}\ndata: {pool: true}", "sites.levels=[1,5] data.pool=true"),
    ],
)
def test_the_keys_of_a_written_file_are_overrides(from_file, text, overrides):
    assert from_file(text) == compose_config(overrides.split())


def test_the_command_line_comes_after_the_file(from_file):
    config = from_file("rounds: 5\nwithout: [foogd]", "rounds=7", "without=[contours]")
    assert config == compose_config(["rounds=7", "without=[foogd,contours]"])


@pytest.mark.parametrize(
    "name", ["null", "True", "inf", "a-b/c.d", "'a' (2), [b]", "${x}\\", "1.50", "é"]
)
def test_text_in_a_file_stays_as_it_is(from_file, name):
    config = from_file(yaml.safe_dump({"data": {"path": name}, "classes": [name, "other"]}))
    assert (config.data.path, config.classes[0]) == (name, name)


def test_a_stored_config_is_whole(from_file):
    stored = compose_config(["without=[foogd]", "task=segmentation"])
    assert from_file(yaml.safe_dump(stored.to_document())) == stored


def test_a_mistake_in_a_file_is_named(from_file):
    with pytest.raises(InputError, match="Did you mean 'rounds'"):
        from_file("ronds: 5")
    with pytest.raises(InputError, match="'methods', on line 1, has no value"):
        from_file("methods:")
    with pytest.raises(InputError, match="methods is not a list"):
        from_file("methods: 3")
    with pytest.raises(InputError, match="not valid YAML at line 2: expected ','"):
        from_file("seed: 1\nrounds: [1")


def test_a_runs_folder_is_not_its_config(tmp_path):
    with pytest.raises(InputError, match=r"is a folder.*config\.yaml"):
        with_config_file(tmp_path, [])


@pytest.mark.parametrize("key", ["data.holdout", "data.path", "start_from", "rounds", "plugins"])
@pytest.mark.parametrize("value", ["", " ", "''", '""'])
def test_an_empty_override_is_refused(key, value):
    with pytest.raises(InputError, match=f"{key} is given an empty value"):
        config_for([f"{key}={value}"])


def test_null_unsets_a_key_and_empty_text_in_a_file_does_not(from_file):
    assert from_file("data: {holdout: a}", "data.holdout=null").data.holdout is None
    with pytest.raises(InputError, match=r"write data\.holdout=null"):
        from_file("data: {holdout: ''}")


@pytest.mark.parametrize(
    "words",
    [
        ("run", "--out", ""),
        ("run", "--out="),
        ("run", "--from", ""),
        ("run", "--superlink", ""),
        ("holdout", "--out", " "),
        ("predict", "run", ""),
    ],
)
def test_an_empty_argument_is_refused(command, monkeypatch, tmp_path, words):
    monkeypatch.chdir(tmp_path)
    code, _, errors = command(*words)
    assert (code, "is empty, perhaps from a shell variable" in errors) == (2, True)
    assert not list(tmp_path.iterdir())


def test_a_run_that_wrote_no_config_is_started_again_and_never_resumed(
    command, small_overrides, tmp_path
):
    RunFolder(tmp_path).write_summary("0" * 32, "running")
    own = small_overrides("recipe=fedavg", "rounds=1")
    for overrides in ([], ["rounds=1"], own):
        code, _, errors = command("run", *overrides, "--resume", "--out", tmp_path)
        assert (code, "without --resume" in errors) == (2, True)
    assert not (tmp_path / "config.yaml").exists()
    assert command("run", *own, "--out", tmp_path)[0] == 0
