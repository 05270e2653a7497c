"""The demo's Compose file, and those that `fedwild provision` writes, as Compose reads them."""

import re
import shutil
import subprocess
import tomllib
from itertools import chain

import pytest
from loopback import REPOSITORY
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fedwild import __version__
from fedwild_cli.provisioning.changes import Request, apply

DEMO = REPOSITORY / "docker" / "compose.yaml"
FILES = [DEMO, "compose.yaml", "server/compose.yaml", "sites/St.Mary_2/compose.yaml"]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a $HOME: 'b'") / "deployment"
    apply(Request(host="fl.example.org", sites=["007", "no", "St.Mary_2"]), folder)
    return folder


@pytest.mark.parametrize("file", FILES, ids=["demo", "all", "server", "site"])
def test_every_party_is_confined_checked_and_restarted(compose_config, deployment, file):
    services = compose_config(deployment / file)["services"]
    parties = {name: each for name, each in services.items() if name not in ("setup", "train")}
    assert parties
    for name, service in parties.items():
        writable = {each["target"] for each in service["volumes"] if not each.get("read_only")}
        assert writable == ({"/kit/state", "/kit/runs"} if name == "superlink" else {"/kit/state"})
        assert service["read_only"]
        assert service["healthcheck"]["test"]
        assert service["restart"] == "unless-stopped"
        assert not service.get("user", "").startswith("0:")
        assert not {"--insecure", "--allow-runtime-dependency-installation"} & {*service["command"]}


def test_only_the_fleet_port_is_published(compose_config, deployment):
    services = compose_config(deployment / "compose.yaml")["services"]
    published = [
        (name, port["target"]) for name, each in services.items() for port in each.get("ports", ())
    ]
    assert published == [("superlink", 9092)]
    assert not any("ports" in each for each in compose_config(DEMO)["services"].values())


def test_the_demo_runs_the_commands_that_are_provisioned(compose_config, deployment):
    demo = compose_config(DEMO)["services"]
    own = compose_config(deployment / "compose.yaml")["services"]
    for theirs, ours in [("superlink", "superlink"), ("site-mnist-0", "site-007")]:
        assert demo[theirs]["command"] == own[ours]["command"]
        assert demo[theirs]["healthcheck"] == own[ours]["healthcheck"]
    wanted = {"--enable-supernode-auth", "--disable-runtime-dependency-installation"}
    assert wanted <= set(own["superlink"]["command"])


def test_a_sites_data_can_lie_on_a_share_and_it_can_have_gpus(compose_config, deployment, tmp_path):
    kit = shutil.copytree(deployment / "sites" / "no", tmp_path / "kit")
    (kit / ".env").write_text((kit / ".env").read_text().replace("# FEDWILD_DATA", "FEDWILD_DATA"))
    site = compose_config(kit / "compose.yaml", kit / "compose.gpu.yaml")["services"]["site"]
    [data] = [each for each in site["volumes"] if each["target"] == "/kit/data"]
    assert (data["source"], data["read_only"]) == ("/mnt/share/images", True)
    assert site["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_the_dockerfiles_and_the_workflow_pass_their_linters(tools):
    dockerfiles, workflows = (
        REPOSITORY.glob("docker/*.Dockerfile"),
        REPOSITORY.glob(".github/workflows/*"),
    )
    for command in ([tools / "hadolint", *dockerfiles], [tools / "actionlint", *workflows]):
        linted = subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY)
        assert (linted.returncode, len(command) > 1) == (0, True), linted.stdout


def test_the_demo_builds_from_files_that_exist(compose_config):
    for service in compose_config(DEMO)["services"].values():
        assert service["build"]["context"] == str(REPOSITORY)
        assert (REPOSITORY / service["build"]["dockerfile"]).is_file()


@pytest.mark.parametrize("image", ["server", "edge"])
def test_an_image_is_not_root_and_is_tagged_as_the_kits_expect(image):
    text = (REPOSITORY / "docker" / f"{image}.Dockerfile").read_text()
    assert re.findall(r"^USER (.+)$", text, re.MULTILINE) == ["10001:10001"]
    assert f"--tag fedwild-{image}:{__version__} " in text


def test_a_site_gets_every_dependency_but_the_simulations_and_each_is_pinned():
    def names(lines):
        return {canonicalize_name(Requirement(each).name) for each in lines if each[0] not in "#-"}

    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    edge = names((REPOSITORY / "docker" / "edge-requirements.txt").read_text().splitlines())
    extras = project["optional-dependencies"]
    wanted = names([*project["dependencies"], *extras["dicom"], *extras["heic"]])
    assert edge == wanted - {"matplotlib", "mlxtend", "pandas", "scikit-learn"}
    pinned = names((REPOSITORY / "constraints.txt").read_text().splitlines())
    assert (
        names(chain(project["dependencies"], *project["optional-dependencies"].values())) <= pinned
    )
