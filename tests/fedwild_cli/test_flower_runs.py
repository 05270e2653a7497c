"""Real Flower processes, on loopback."""

import json
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import time
import tomllib
import zipfile
from io import BytesIO
from pathlib import Path

import psutil
import pytest
import tomli_w
from flwr.cli.build import build_fab_from_disk
from safetensors.torch import load_file

from fedwild import __version__
from fedwild.installation import APP_PACKAGES, ROOT
from fedwild_cli.launch.app_folder import FLOWER_APP, write_app_folder
from fedwild_cli.launch.private_superlink import private_superlink

SCRIPTS = Path(sys.executable).parent


def bundled(app):
    return set(zipfile.ZipFile(BytesIO(build_fab_from_disk(app))).namelist())


@pytest.mark.drill
def test_the_bundle_holds_the_app_and_nothing_else(tmp_path):
    sources = {
        path.relative_to(ROOT).as_posix()
        for package in APP_PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert bundled(ROOT) == sources | {"pyproject.toml", ".info/CONTENT"}
    assert bundled(write_app_folder(tmp_path)) == bundled(ROOT)


def test_the_command_submits_the_app_that_the_project_declares():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    declared = project["tool"]["flwr"]["app"]
    assert {key: declared[key] for key in FLOWER_APP} == FLOWER_APP
    assert project["project"]["version"] == __version__


@pytest.mark.flower
def test_flwr_run_gives_the_in_process_weights(train, small_overrides, same_weights, tmp_path):
    overrides = shlex.join(small_overrides("engine=flower"))
    expected = train().weights
    out, federation = (
        tmp_path / "run",
        "num-supernodes=5 client-resources-num-cpus=1 init-args-num-cpus=2",
    )
    (tmp_path / "run.toml").write_text(tomli_w.dumps({"overrides": overrides, "out": str(out)}))
    with private_superlink() as superlink:
        # The same bundle as that of `flwr run .`, which takes seconds to walk the checkout's .venv.
        command = [SCRIPTS / "flwr", "run", write_app_folder(tmp_path), superlink.name, "--stream"]
        command += ["-c", tmp_path / "run.toml", "--federation-config", federation]
        log = subprocess.run(
            command, env=superlink.environment, capture_output=True, text=True, timeout=400
        ).stdout
    assert "[fedwild done]" in log, log
    assert "(5 simulated SuperNodes)" in log
    assert same_weights(load_file(out / "model.safetensors"), expected)
    assert [each for each in (out, *out.rglob("*")) if each.stat().st_mode & 0o077] == []


@pytest.mark.flower
@pytest.mark.drill
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_behind(small_overrides, tmp_path, how):
    overrides = small_overrides("recipe=fedavg", "engine=flower", "rounds=9999")
    with subprocess.Popen(
        [SCRIPTS / "fedwild", "run", *overrides, "--out", tmp_path],
        stderr=subprocess.PIPE,
        text=True,
    ) as command:
        assert any(line.startswith("Round") for line in command.stderr)
        started = psutil.Process(command.pid).children(recursive=True)
        assert any("raylet" in process.name() for process in started)
        # Ray's own token, since its ports are open to the machine's other users.
        raylet = next(process for process in started if "raylet" in process.name())
        assert raylet.environ()["RAY_AUTH_MODE"] == "token"
        command.send_signal(how)
        assert "Traceback" not in command.stderr.read()
    assert command.returncode != 0

    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    # After SIGKILL the supervisors clean up by themselves, a moment later.
    until = time.monotonic() + (30 if how == signal.SIGKILL else 0)
    while any(map(running, started)) and time.monotonic() < until:
        time.sleep(0.2)
    assert not list(filter(running, started))


@pytest.mark.flower
@pytest.mark.slow
def test_the_wheel_runs_the_main_job_outside_the_checkout(
    train, small_overrides, same_weights, tmp_path
):
    def run(*command, **options):
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        *tmp_path.glob("*.whl"),
    )
    # The dependencies are borrowed. This does not bring in the checkout's own editable install.
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for script in [*SCRIPTS.glob("flwr*"), *SCRIPTS.glob("flower-*")]:
        (python.parent / script.name).write_text(
            script.read_text().replace(str(SCRIPTS), str(python.parent))
        )
        (python.parent / script.name).chmod(0o755)
    assert str(packages) in run(
        python, "-c", "import fedwild; print(fedwild.__file__)", cwd=packages.parent
    )

    (work := tmp_path / "work").mkdir()
    (work / "conf").mkdir()
    (work / "models.py").write_text("raise SystemExit('the wrong models')")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    table = run(
        python.with_name("fedwild"),
        "run",
        *small_overrides("engine=flower"),
        "--out",
        "run",
        cwd=work,
        env=environment,
    )
    assert "unseen" in table
    assert same_weights(load_file(work / "run" / "model.safetensors"), train().weights)
    assert "weights" in run(
        python.with_name("fedwild"),
        "audit",
        "run/sites/dusk-0",
        "--json",
        "--html",
        "a.html",
        cwd=work,
    )


def run_example(folder, *arguments):
    with private_superlink() as superlink:
        command = [SCRIPTS / "flwr", "run", ROOT / folder, superlink.name, "--stream", *arguments]
        command += ["--federation-config", "num-supernodes=2 init-args-num-cpus=2"]
        return subprocess.run(
            command,
            env=superlink.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ).stdout


@pytest.mark.flower
@pytest.mark.drill
def test_the_example_of_an_ordinary_flower_app_weighs_up_the_faded_node():
    log = run_example("examples/flower_app")
    assert "Weights: " in log, log
    lighter, heavier = json.loads(log.partition("Weights: ")[2].splitlines()[0])
    assert heavier > 2 * lighter


@pytest.mark.flower
@pytest.mark.drill
def test_the_example_with_fedwilds_client_app_learns(stripes, tmp_path):
    settings = f"data.path={stripes} sites.state={tmp_path} data.image_size=12 model.width=0.5"
    settings += " data.sites_per_domain=1 train.batch_size=8 train.epochs=3"
    log = run_example("examples/flower_app/dapperfl", "-c", f"overrides='{settings}' rounds=8")
    assert "Accuracy: " in log, log
    assert float(log.partition("Accuracy: ")[2].splitlines()[0]) > 0.6
