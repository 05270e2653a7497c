"""The default at three sites, one behind a proxy and none with a hub, on both kinds of Flower."""

import json
import shutil
import ssl
import subprocess
from datetime import datetime, timedelta
from http.client import HTTPSConnection

import pytest
from loopback import Loopback, Proxy, provision_trial
from PIL import Image
from safetensors.torch import load_file

from fedwild_cli.serving import connection

pytestmark = [pytest.mark.flower, pytest.mark.slow]

DOMAINS = ("dusk", "paper", "rust")
PROXIED, DIRECT = "site-dusk-0", "site-paper-0"


@pytest.fixture(scope="module")
def photos(stripes, tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for file in (file for domain in DOMAINS for file in (stripes / domain).rglob("*.png")):
        (copy := root / file.relative_to(stripes)).parent.mkdir(parents=True, exist_ok=True)
        Image.open(file).resize((96, 96), Image.Resampling.NEAREST).save(copy)
    return root


@pytest.fixture(scope="module")
def settings(tiny_encoder):
    return [f"model.encoder={tiny_encoder}", "data.image_size=56"]


@pytest.fixture(scope="module", params=["grpc", "http"])
def project(request, tmp_path_factory, images, photos):
    if request.param == "http":
        images = dict.fromkeys(("server", "edge"), request.getfixturevalue("newest_flower"))
    folder = tmp_path_factory.mktemp(request.param)
    provision_trial([f"{domain}-0" for domain in DOMAINS], folder / "kits", Proxy.HOST)
    with Loopback(folder / "kits" / "compose.yaml", folder / "logs", images) as project:
        project.proxy, project.home = Proxy(project.fleet_port), folder / "home"
        project.is_http = request.param == "http"
        project.point_at(PROXIED, project.proxy.server)
        (project.path(PROXIED) / ".env").write_text(f"http_proxy={project.proxy.url}\n")
        project.start_server()
        for domain in DOMAINS:
            kit = project.write_start_script(service := f"site-{domain}-0")
            shutil.copytree(photos / domain, kit / "data", dirs_exist_ok=True)
            homes = dict.fromkeys(("XDG_CACHE_HOME", "FEDWILD_CACHE", "HF_HOME"), str(project.home))
            project.start(service, **homes)
        project.wait_for(lambda: all("SuperNode ID" in project.log(f"site-{d}-0") for d in DOMAINS))
        yield project


def fedwild(project, service, *arguments):
    ended = project.run(service, "fedwild", *arguments)
    assert ended.returncode == 0, ended.stdout + ended.stderr + project.log(PROXIED)[-2000:]
    return ended.stdout


@pytest.fixture(scope="module")
def simulated(tmp_path_factory, photos, settings):
    import fedwild

    return fedwild.run(f"data.path={photos}", *settings, out=tmp_path_factory.mktemp("run")).path


def test_the_run_is_seen_as_it_goes_and_gives_the_simulations_model(
    project, settings, simulated, same_weights
):
    run = ["run", *settings, "--superlink", "deployment", "--out", "runs/first"]
    folder = project.path("superlink", "/kit/runs/first")
    dead_proxy = {"https_proxy": "http://127.0.0.1:9"}
    with project.launch(
        "superlink", ["fedwild", *run], dead_proxy, stderr=subprocess.PIPE
    ) as following:
        project.wait_for((folder / "plan.json").exists)
        during = json.loads(fedwild(project, "superlink", "status", "--json"))
        _, said = following.communicate(timeout=600)
    assert following.returncode == 0, said
    assert (during["status"], len(during["sites"])) == ("running", 3)

    for file in ("model.safetensors", "guard.safetensors"):
        assert same_weights(load_file(folder / file), load_file(simulated / file)), file
    summary = json.loads((folder / "summary.json").read_text())
    messages = project.log(PROXIED).count("Received successfully")
    assert messages == summary["sites"]["dusk-0"]["exchanges"] <= 8
    assert project.proxy.bytes_carried > summary["sites"]["dusk-0"]["bytes_down"]
    assert not project.proxy.refused
    assert not project.home.exists()

    own = json.loads(fedwild(project, PROXIED, "status", "--json"))
    assert own["sites"] == {"dusk-0": {"state": "connected", "reason": None}}
    assert own["results"].endswith(summary["run"])


def test_the_sites_port_leads_to_no_command_and_a_healthy_kit_passes(project):
    checks = json.loads(fedwild(project, PROXIED, "doctor", "--json"))["checks"]
    assert [each["ok"] for each in checks] == [True] * 12

    def status(port, path):
        trust = ssl.create_default_context(cafile=project.path("superlink") / "ca.crt")
        link = HTTPSConnection("127.0.0.1", port, context=trust)
        link.request("POST", path, b"", {"content-type": "application/protobuf"})
        return link.getresponse().status

    if project.is_http:
        assert status(project.own_port("superlink"), "/v1/control/list-runs") == 200
        for path in (
            "/v1/control/list-runs",
            "/v1/fleet/../control/list-runs",
            "/v1/fleet/..%2fcontrol/list-runs",
        ):
            assert status(project.fleet_port, path) == 404


only_on_grpc = pytest.mark.parametrize("project", ["grpc"], indirect=True)


@only_on_grpc
@pytest.mark.drill
def test_the_consortium_sees_counts_and_the_plan_before_training(project, settings):
    shown = fedwild(project, "superlink", "inspect", "--superlink", "deployment", *settings)
    assert ["Images", "60", "60", "60"] in [line.split() for line in shown.splitlines()]
    assert "One exchange solves the head" in shown


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def skew(monkeypatch, seconds):
    class Clock(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(seconds=seconds)

    monkeypatch.setattr(connection, "datetime", Clock)


def of_another_deployment(kit, name):
    provision_trial(["other"], kit.parent / "theirs")
    shutil.copy(kit.parent / "theirs/sites/other" / name, kit)


def damage_encoder(kit):
    (folder := kit / "state/cache/encoders").mkdir(parents=True)
    (folder / f"{'0' * 64}.safetensors").write_bytes(b"cut short")


def nearly_full(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**7)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


def via(kit, proxy):
    (kit / ".env").write_text(f"grpc_proxy={proxy}")


FAULTS = [
    (
        "name lookup",
        "is unknown",
        lambda kit, *_: edit(kit / "start.sh", "127.0.0.1", "fl.invalid"),
    ),
    ("proxy", "refused", lambda kit, *_: via(kit, "http://nurse:secret@127.0.0.1:9")),
    ("proxy", "403", lambda kit, _, project: via(kit, Proxy(project.fleet_port).url)),
    ("port", "refused", lambda kit, _, p: edit(kit / "start.sh", f":{p.fleet_port}", ":9")),
    ("certificate", "is refused", lambda kit, *_: of_another_deployment(kit, "ca.crt")),
    ("key", "not registered", lambda kit, *_: of_another_deployment(kit, "node.key")),
    ("key", "cannot be read", lambda kit, *_: (kit / "node.key").unlink()),
    ("clock", "s ahead of", lambda _, patch, __: skew(patch, 10)),
    ("clock", "behind the", lambda _, patch, __: skew(patch, -7200)),
    (
        "version",
        "would refuse",
        lambda kit, *_: edit(kit / "server-version.json", '"app": "', '"app": "0'),
    ),
    (
        "version",
        "does not answer as",
        lambda _, patch, __: patch.setattr(connection.flower, "fleet_is_http", lambda: True),
    ),
    ("disk", "0.0 GB free", lambda _, patch, __: nearly_full(patch)),
    ("data", "cannot be used", lambda kit, *_: shutil.rmtree(kit / "data")),
    ("encoder", "is damaged", lambda kit, *_: damage_encoder(kit)),
    (
        "device",
        "GPU cannot",
        lambda kit, *_: edit(kit / "policy.yaml", "use: auto", "use: cuda:99"),
    ),
    ("policy", "min_imges", lambda kit, *_: edit(kit / "policy.yaml", "min_images", "min_imges")),
]


@only_on_grpc
@pytest.mark.parametrize(
    ("cause", "words", "plant"), FAULTS, ids=[f"{a}: {b}" for a, b, _ in FAULTS]
)
def test_doctor_names_the_one_cause(project, command, tmp_path, monkeypatch, cause, words, plant):
    kit = shutil.copytree(
        project.path(DIRECT), tmp_path / "kit", ignore=shutil.ignore_patterns("state")
    )
    monkeypatch.setenv("grpc_proxy", "")  # So that what the kit's .env sets is undone.
    plant(kit, monkeypatch, project)

    code, output, _ = command("doctor", kit, "--json")

    [failed] = [each for each in json.loads(output)["checks"] if not each["ok"]]
    assert (code, failed["name"]) == (1, cause)
    assert words in failed["finding"]
    assert failed["remedy"]
    assert "secret" not in output
