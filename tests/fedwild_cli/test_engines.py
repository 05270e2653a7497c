"""The default engine: it opens no port, and its workers change nothing but the wait."""

import multiprocessing
import subprocess
import sys

import psutil
import pytest
import yaml

from client_app.handlers import respond_as_simulated
from fedwild.errors import FedWildError, InputError
from fedwild.planning.compose import compose_config
from server_app.launching import config_for, with_config_file
from strategies.sites import in_process
from strategies.sites.link import link_over

EAGER = (
    "from strategies.sites import in_process; in_process.SECONDS_ALONE = 0\n"
    "from fedwild_cli.main import main; main()"
)
"""The command, with workers from the first message on."""


@pytest.fixture
def plain(small_overrides):
    return lambda *own: [e for e in small_overrides(*own) if not e.startswith("engine=")]


def test_a_plain_run_listens_on_nothing_and_its_workers_end_with_it(plain, tmp_path):
    for module in ("multiprocessing", "pickle", "signal"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('from the working folder')")
    overrides = plain("recipe=fedavg", "rounds=9999", "workers=2")
    command = [sys.executable, "-P", "-c", EAGER, "run", *overrides, "--out", "run"]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert any(line.startswith("Round") for line in run.stderr)
            family = [run, *run.children(recursive=True)]
            sockets = [each for process in family for each in process.net_connections("all")]
            workers = [each for each in family if "spawn_main" in " ".join(each.cmdline())]
        finally:
            run.kill()
        run.communicate(timeout=120)  # The output ends when the last worker does.
    assert [each for each in sockets if each.laddr] == []
    assert len(workers) == 2


def test_workers_give_the_bytes_of_one_process(command, plain, monkeypatch, tmp_path):
    monkeypatch.setattr(in_process, "SECONDS_ALONE", 0)
    for workers in (1, 2):
        out = tmp_path / str(workers)
        code, _, errors = command("run", *plain(f"workers={workers}"), "--out", out)
        assert code == 0, errors
    for name in ("model.safetensors", "guard.safetensors"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()
    assert not multiprocessing.active_children()


def test_a_killed_worker_is_explained(monkeypatch):
    monkeypatch.setattr(in_process, "SECONDS_ALONE", 0)
    with in_process.InProcessGrid(respond_as_simulated, workers=2) as grid:
        link = link_over(grid)
        ticket = link.send(1, "hello", b"", None, 1)
        for worker in multiprocessing.active_children():
            worker.kill()
        with pytest.raises(FedWildError, match="--resume, with workers=1"):
            link.collect(ticket, float("inf"))


def test_a_ray_address_chooses_flower():
    assert compose_config([]).engine == "inprocess"
    assert compose_config(["ray_address=127.0.0.1:1"]).engine == "flower"
    with pytest.raises(InputError, match="ray_address is for engine=flower"):
        compose_config(["ray_address=127.0.0.1:1", "engine=inprocess"])


def test_a_stored_engine_is_not_inherited(train, command, tmp_path):
    run = train("recipe=fedavg", "rounds=1").folder
    stored = yaml.safe_load(run.config_file.read_text())
    run.config_file.write_text(
        yaml.safe_dump(stored | {"engine": "flower", "ray_address": "127.0.0.1:1"})
    )

    for config in (
        config_for([f"start_from={run.path}"]),
        config_for(*with_config_file(run.config_file, [])),
    ):
        assert (config.engine, config.ray_address) == ("inprocess", None)
    code, _, errors = command("run", "--resume", "--out", run.path)
    assert (code, "Starting Flower" in errors) == (0, False)
    assert config_for([f"start_from={run.path}", "engine=flower"]).engine == "flower"


def test_a_written_file_cannot_choose_a_cluster_alone(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("ray_address: 127.0.0.1:1")
    with pytest.raises(InputError, match=r"command:\nray_address=127\.0\.0\.1:1$"):
        with_config_file(file, [])
    assert config_for(*with_config_file(file, ["ray_address=127.0.0.1:1"])).engine == "flower"
