import json
import shutil
import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def plain_run(train):
    return train("recipe=fedavg").folder.path


@pytest.fixture
def run(plain_run, tmp_path):
    return shutil.copytree(plain_run, tmp_path / plain_run.name)


def test_a_lost_page_is_rebuilt_as_it_was_without_the_model_or_torch(run):
    written = (run / "report.html").read_bytes()
    for name in ("report.html", "model.safetensors", "checkpoint.bin"):
        (run / name).unlink()
    script = "import sys; sys.modules['torch'] = None; from fedwild_cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", script, "report", run], capture_output=True)
    assert result.stdout.startswith(b"On zoo, a domain that it never trained on"), result.stderr
    assert (run / "report.html").read_bytes() == written


def test_runs_are_compared_in_a_page_and_in_tables(command, run, default_run, monkeypatch):
    monkeypatch.chdir(run.parent)
    code, out, err = command("report", run, default_run.folder.path, "--csv", "tables")
    assert code == 0
    assert "same data" not in err
    unseen = default_run.summary["domains"]["zoo"]["metrics"]["accuracy"]
    assert f"{unseen:.1%} zoo" in out.splitlines()[3]
    assert "sites.levels" in (run.parent / "comparison.html").read_text()
    assert len((run.parent / "tables/domains.csv").read_text().splitlines()) == 1 + 2 * 4


def test_runs_of_one_name_and_other_data_are_told_apart(command, run, tmp_path):
    twin = shutil.copytree(run, tmp_path / "other" / run.name)
    config = twin / "config.yaml"
    config.write_text(config.read_text().replace("test_share: 0.2", "test_share: 0.3"))
    code, _, err = command("report", run, twin, "--out", tmp_path / "both.html")
    assert code == 0
    assert f"not scored on the same data: other/{run.name} differs" in err


def test_nothing_but_an_earlier_page_is_replaced(command, run, default_run, tmp_path):
    before = {path: path.read_bytes() for path in run.iterdir() if path.is_file()}
    for arguments in (
        ["--out", run / "summary.json"],
        ["--out", run],
        ["--csv", run],
        [default_run.folder.path, "--out", run / "report.html"],
    ):
        assert command("report", run, *arguments)[0] == 2
    assert before == {path: path.read_bytes() for path in run.iterdir() if path.is_file()}
    assert [command("report", run, "--out", tmp_path / "a.html")[0] for _ in "12"] == [0, 0]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("summary.json", {"status": "failed"}, "unfinished run"),
        ("summary.json", {"study": "holdout"}, "is a study"),
        ("summary.json", {"format": 2}, "Upgrade"),
        ("summary.json", {"domains": {"a": {}}}, "damaged at 'domains.a.n'"),
        ("summary.json", {"shift": {"mmd": 1}}, "could not be drawn"),
        ("metrics.jsonl", "{]\n", "metrics.jsonl is damaged"),
        ("metrics.jsonl", "", "incomplete"),
        ("config.yaml", "", "config.yaml is missing or damaged"),
    ],
)
def test_a_damaged_run_is_named_and_keeps_its_page(command, run, file, change, message):
    page = (run / "report.html").read_bytes()
    if isinstance(change, dict):
        change = json.dumps(json.loads((run / file).read_text()) | change)
    (run / file).write_text(change)
    code, _, err = command("report", run)
    assert (code, message in err) == (2, True), err
    assert (run / "report.html").read_bytes() == page


def test_a_folder_that_is_no_run_and_a_run_given_twice_are_refused(command, run):
    assert "is not a run" in command("report", run.parent)[2]
    assert "given twice" in command("report", run, run / "sites" / "..")[2]
