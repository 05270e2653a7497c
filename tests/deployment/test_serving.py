"""The decisions of `fedwild serve` and the queue's commands, without Flower's processes."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from fedwild.errors import InputError
from fedwild_cli.provisioning.changes import Request, apply
from fedwild_cli.serving import warm_start
from fedwild_cli.serving.flower_command import FlowerCommand
from fedwild_cli.serving.runtime_api import Task
from fedwild_cli.serving.server_service import Registrar
from fedwild_cli.serving.site_service import objection_to

APP = "a" * 64


@pytest.mark.parametrize(
    ("apps", "kind", "objection"),
    [
        ("null", "flwr-clientapp", None),
        (f"[{APP}]", "flwr-clientapp", None),
        (f"[{APP}]", "flwr-agentapp", "not a ClientApp"),
        (f"[{APP[:-1]}b]", "flwr-clientapp", "not among"),
        ("[]", "flwr-clientapp", "not among"),
        ("[unclosed", "flwr-clientapp", "cannot be used"),
    ],
)
def test_a_site_starts_only_the_client_apps_that_it_pins(tmp_path, apps, kind, objection):
    policy = tmp_path / "policy.yaml"
    policy.write_text(f"name: a\nstate: s\ndata: {{default: d}}\napps: {apps}\n")
    found = objection_to(Task(kind, APP, "token"), policy)
    assert found is None if objection is None else objection in found


@pytest.mark.slow
def test_forked_apps_do_not_share_their_randomness():
    script = f"""
import json, os, runpy, sys, numpy, torch, flwr.supernode.cli
draw = lambda: print(torch.randint(2**62, ()).item(), numpy.random.randint(2**62), flush=True)
flwr.supernode.cli.flwr_clientapp = draw
runpy.run_path({warm_start.__file__!r}, run_name="__main__")
"""
    draws = subprocess.check_output([sys.executable, "-c", script], input="[]\n[]\n", text=True)
    assert len(set(draws.split())) == 4


def test_a_service_does_not_share_its_port_with_another():
    with socket.create_server(("127.0.0.1", 0)) as other:
        command = FlowerCommand.parse(["flower-supernode", "--port", str(other.getsockname()[1])])
        with pytest.raises(InputError, match="in use"):
            command.require_free_port()
    command.require_free_port()


class Keys:
    """Stands in for the Control API."""

    def __init__(self):
        self.names = {}

    def registered_keys(self):
        return {key: key for key in self.names}

    def register(self, site, key):
        self.names[key] = site

    def unregister(self, node):
        del self.names[node]


def test_registrations_follow_the_registry_and_survive_its_damage(tmp_path, capsys):
    apply(Request(host="localhost", sites=["a", "b"]), tmp_path)
    registrar = Registrar(tmp_path / "server/sites.json", keys := Keys())
    registrar.catch_up()
    assert list(keys.names.values()) == ["a", "b"]
    apply(Request(sites=["c"], revoke=["a"]), tmp_path)
    registrar.catch_up()
    assert list(keys.names.values()) == ["b", "c"]
    (tmp_path / "server/sites.json").write_text("{")
    registrar.catch_up()
    registrar.catch_up()
    assert list(keys.names.values()) == ["b", "c"]
    assert capsys.readouterr().err.count("out of date") == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("serve sh", "flower-superlink or flower-supernode"),
        ("serve flower-superlink --host 0.0.0.0", "sets --host"),
        ("serve flower-superlink --port many", "--port"),
        ("serve flower-superlink --ssl-ca-certfile ca.crt", "kit's folder"),
        ("serve flower-superlink", "sites.json"),
        ("serve flower-supernode", "no policy"),
        ("serve flower-supernode --node-config policy='gone.yaml'", "gone.yaml"),
        ("run --detach", "Only a deployment has a queue"),
        ("run --superlink elsewhere", "'elsewhere' not found"),
        ("run --superlink local", "no deployment"),
        ("runs", "FLWR_HOME"),
    ],
)
def test_a_wrong_command_starts_nothing_and_says_why(
    command, monkeypatch, tmp_path, arguments, words
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | {"FLWR_HOME": str(tmp_path)})
    monkeypatch.setattr(signal, "signal", lambda *handler: None)
    code, output, errors = command(*arguments.split())
    assert (code, output, words in errors) == (2, "", True), errors
