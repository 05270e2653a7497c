import json
import subprocess
from importlib.metadata import version

import pytest
from packaging.version import Version

pytestmark = [pytest.mark.flower, pytest.mark.slow]


@pytest.mark.drill
def test_the_simulation_runs_on_the_newest_flower(newest_flower, small_overrides, tmp_path):
    python = newest_flower / "bin" / "python"
    asking = [python, "-c", "import flwr; print(flwr.__version__)"]
    assert Version(subprocess.check_output(asking, text=True)) > Version(version("flwr"))

    fedwild = [python, "-c", "from fedwild_cli.main import main; main()"]
    command = [*fedwild, "run", *small_overrides("engine=flower"), "--out", tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=600)

    assert ended.returncode == 0, ended.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["status"] == "completed"
    assert [site["rounds_joined"] for site in summary["sites"].values()][:3] == [2, 2, 2]
