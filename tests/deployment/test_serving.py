"""The decisions of `fedwild serve` and the queue's commands, without Flower's processes."""

import hashlib
import os
import re
import signal
import socket
import subprocess
import sys
from io import BytesIO
from zipfile import ZipFile, ZipInfo

import pytest
from flwr.app import Message, RecordDict
from flwr.cli.build import build_fab_from_disk
from flwr.common.constant import ErrorCode
from flwr.supercore.task_identity import TaskIdentity
from loopback import provision_trial

from client_app.policy import channel_names
from fedwild.data.cache import cache_root
from fedwild.environment import flower_variables
from fedwild.errors import InputError
from fedwild.installation import ROOT
from fedwild_cli.launch.app_folder import App, bundle_app
from fedwild_cli.provisioning.changes import Request, apply
from fedwild_cli.provisioning.keys import write_own_keys
from fedwild_cli.provisioning.services import site_command
from fedwild_cli.serving import flower_command, warm_start
from fedwild_cli.serving.app_runner import reply_to
from fedwild_cli.serving.connection import seconds_ahead
from fedwild_cli.serving.flower_command import FlowerCommand, RuntimeApi, Task
from fedwild_cli.serving.proxies import proxy_for
from fedwild_cli.serving.server_service import Registrar, use_kit_folders
from fedwild_cli.serving.site_service import rule_for
from strategies.sites.link import LONGEST_REASON

PROJECT = """
[project]
name = "fedwild"
version = "{version}"
[tool.flwr.app.components]
clientapp = "{entry}"
"""
ANSWER = "from flwr.app import *\napp = other = lambda m, c: Message(RecordDict(), reply_to=m)\n"


def bundle(version="1.0", entry="tiny_app:app", **files):
    files = {"tiny_app.py": ANSWER, ".info/CONTENT": version} | files
    with ZipFile(content := BytesIO(), "w") as archive:
        archive.writestr("pyproject.toml", PROJECT.format(version=version, entry=entry))
        for name, text in files.items():
            archive.writestr(ZipInfo(name), text)
    return content.getvalue()


INSTALLED, NEWER = bundle(), bundle("2.0", **{"tiny_app.py": f"{ANSWER}# changed"})


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Return a site's error for an app, or None if the app answered."""
    for name in ("task_id", "run_id", "node_id"):
        monkeypatch.setattr(TaskIdentity, f"_{name}", 1)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (home := tmp_path / "home").mkdir()

    def offer(content, apps="", kind="flwr-clientapp"):
        policy = tmp_path / "policy.yaml"
        policy.write_text(f"name: a\nstate: s\ndata: {{default: d}}\n{apps and f'apps: {apps}'}\n")
        rule = rule_for(Task(kind, "token"), policy, App.read(INSTALLED))
        reply = reply_to(Message(RecordDict(), 1, "query"), None, content, rule, home)
        was_run = sys.modules.pop("tiny_app", None) is not None
        assert was_run == any(home.iterdir()) == (not reply.has_error())
        return reply.error if reply.has_error() else None

    return offer


@pytest.mark.parametrize(
    ("content", "apps"),
    [
        (INSTALLED, ""),
        (bundle("1.0.post1"), "installed"),
        (NEWER, "any"),
        (NEWER, f"[{App.read(NEWER).hash}]"),
        (NEWER, f"[{hashlib.sha256(NEWER).hexdigest()}]"),
    ],
    ids=["installed", "bundled otherwise", "any", "pinned", "pinned as a bundle"],
)
def test_a_site_runs_the_code_that_its_policy_accepts(offer, content, apps):
    assert offer(content, apps) is None


@pytest.mark.parametrize(
    "change",
    [
        {"tiny_app.py": f"{ANSWER}\n"},
        {"torch.py": ""},
        {"__pycache__/tiny_app.cpython-311.pyc": ""},
        {".info/more.py": ""},
        {"entry": "tiny_app:other"},
    ],
    ids=str,
)
def test_by_default_any_other_file_or_entry_is_refused_unopened(offer, change):
    assert offer(bundle(**change)).code == ErrorCode.INVALID_FAB


def test_a_refusal_names_both_versions_on_both_sides(offer, capsys):
    reason = offer(NEWER).reason
    for version, content in [("1.0", INSTALLED), ("2.0", NEWER)]:
        assert f"version {version} (app {App.read(content).hash})" in reason
    assert reason in capsys.readouterr().err
    assert len(reason) < LONGEST_REASON


@pytest.mark.parametrize(
    ("apps", "kind", "words"),
    [
        ("any", "flwr-agentapp", "not a ClientApp"),
        (f"[{'a' * 64}]", "flwr-clientapp", "its policy lists"),
        ("[]", "flwr-clientapp", "its policy lists"),
        ("[unclosed", "flwr-clientapp", "cannot be used"),
    ],
)
def test_even_the_installed_code_runs_only_as_the_policy_says(offer, apps, kind, words):
    assert words in offer(INSTALLED, apps, kind).reason


@pytest.mark.parametrize("content", [b"no zip", bundle(**{"../up.py": ""})], ids=["junk", "path"])
def test_a_damaged_bundle_is_not_unpacked(offer, content):
    assert offer(content, "any").code == ErrorCode.LOAD_CLIENT_APP_EXCEPTION


def test_flwr_run_and_fedwild_run_bring_the_app_that_the_version_names(command):
    by_flower, by_fedwild = build_fab_from_disk(ROOT), bundle_app()
    assert by_flower != by_fedwild
    assert App.read(by_flower).hash == App.read(by_fedwild).hash
    assert command("--version")[1].split()[-1] == App.read(by_flower).hash


@pytest.mark.slow
def test_forked_apps_share_no_randomness_and_inherit_no_installed_package():
    script = f"""
import json, os, runpy, sys, numpy, torch, fedwild_cli.serving.app_runner
draw = lambda: print(torch.randint(2**62, ()).item(), numpy.random.randint(2**62), flush=True)
fedwild_cli.serving.app_runner.run_task = lambda: "fedwild" in sys.modules or draw()
runpy.run_path({warm_start.__file__!r}, run_name="__main__")
"""
    draws = subprocess.check_output([sys.executable, "-c", script], input="{}\n{}\n", text=True)
    assert len(set(draws.split())) == 4


def test_a_kit_without_keys_says_how_to_make_them(command, monkeypatch, tmp_path):
    apply(Request(host="localhost", sites=["a"]), tmp_path)
    monkeypatch.chdir(tmp_path / "sites/a")
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(signal, "signal", lambda *handler: None)
    code, _, errors = command(*site_command("localhost:9092", 9094)[1:])
    assert (code, "fedwild keygen" in errors) == (2, True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("channels: [count, wieghts]", ["'wieghts' under `channels`", "mean 'weights'"]),
        ("opt_in: [activation]", ["'activation' under `opt_in`", "mean 'activations'"]),
    ],
)
def test_a_site_does_not_start_with_a_misspelt_channel(line, words, command, monkeypatch, tmp_path):
    apply(Request(host="localhost", sites=["a"]), tmp_path)
    monkeypatch.chdir(tmp_path / "sites/a")
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(signal, "signal", lambda *handler: None)
    with (tmp_path / "sites/a/policy.yaml").open("a") as policy:
        print(line, file=policy)
    code, _, errors = command(*site_command("localhost:9092", 9094)[1:])
    assert code == 2
    assert all(each in errors for each in words)


def test_a_policy_may_name_every_channel_that_the_source_declares():
    source = "".join(file.read_text() for file in (ROOT / "fedwild").rglob("*.py"))
    declared = {*re.findall(r'ChannelSpec\(\s*"(\w+)"', source), "samples", "activations"}
    assert declared <= channel_names()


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
    provision_trial(["a", "b"], tmp_path)
    registrar = Registrar(tmp_path / "server/sites.json", keys := Keys())
    registrar.catch_up()
    assert list(keys.names.values()) == ["a", "b"]
    [sent] = write_own_keys([tmp_path / "elsewhere"])
    apply(Request(sites=["d"], key_files={"c": sent}, revoke=["a"]), tmp_path)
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
        ("run --superlink elsewhere", "no usable connection 'elsewhere'"),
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


PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("variables", "server", "expected"),
    [
        ({"http_proxy": PROXY}, "fl.test:9092", PROXY),
        ({"HTTPS_PROXY": "proxy.test:3128", "http_proxy": "http://other"}, "fl.test:9092", PROXY),
        ({"https_proxy": PROXY}, "localhost:9092", None),
        ({"https_proxy": PROXY, "NO_PROXY": "intra, .test"}, "fl.test:9092", None),
        ({"https_proxy": PROXY, "no_proxy": "10.0.0.0/8"}, "10.1.2.3:9092", None),
        ({"https_proxy": PROXY, "no_proxy": "10.0.0.0/8"}, "11.1.2.3:9092", PROXY),
        ({"https_proxy": PROXY, "no_proxy": "*"}, "fl.test:9092", None),
        ({"grpc_proxy": PROXY}, "localhost:9092", PROXY),
    ],
)
def test_the_link_takes_the_proxy_that_people_set(variables, server, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables | flower_variables(variables))
    assert proxy_for(server) == expected


def test_a_runtime_api_that_does_not_answer_is_logged_once_it_should_have_started(
    monkeypatch, capsys
):
    command = FlowerCommand.parse(["flower-supernode", "--port", "9"])
    assert RuntimeApi(command).take("any") is None
    assert not capsys.readouterr().err
    monkeypatch.setattr(flower_command, "SECONDS_TO_START", 0)
    api = RuntimeApi(command)
    assert [api.take("any"), api.take("any")] == [None, None]
    assert capsys.readouterr().err.count("Flower does not answer at 127.0.0.1:9") == 1


@pytest.mark.parametrize("ahead", [0, 6, 10, 90, 3600, -400, -5 * 3600])
def test_a_clocks_error_is_found_from_what_the_server_accepts(ahead):
    found = seconds_ahead(lambda set_back: -5 < set_back - ahead < 305)
    assert found == pytest.approx(ahead, abs=0.51)


def test_a_server_without_a_writable_home_uses_its_kit(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "none")})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "encoders" / "dinov2-small").mkdir(parents=True)
    use_kit_folders()
    assert cache_root().is_relative_to(tmp_path / "state")
    assert os.environ["FEDWILD_ENCODERS"] == str(tmp_path / "encoders")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_kits_variables_are_read_as_notepad_saves_them(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_bytes(f"https_proxy={PROXY}\r\n# für die Klinik\r\n".encode(encoding))
    flower_command.load_kit_variables()
    assert proxy_for("fl.test:9092") == PROXY
