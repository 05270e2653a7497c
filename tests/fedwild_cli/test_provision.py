import errno
import json
import re
import shlex
import shutil
import subprocess
from datetime import timedelta

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.verification import PolicyBuilder, Store

from client_app.policy import Policy, load_policy
from fedwild.privacy.masking import public_key
from fedwild_cli.provisioning import certificates, kits
from fedwild_cli.provisioning.registry import ip_address, load_registry


@pytest.fixture
def out(tmp_path):
    return tmp_path / "deployment"


@pytest.fixture
def provision(command, out):
    return lambda *arguments: command("provision", "--out", out, *arguments)


@pytest.fixture
def invited(provision, out):
    assert provision("--sites", "A,007,no", "--host", "fl.example.org")[0] == 0
    return out


@pytest.fixture
def deployment(invited, provision, command):
    """A trial on one machine."""
    assert command("keygen", *(invited / "sites").iterdir())[0] == 0
    assert "suits only a trial" in provision()[1]
    return invited


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def peers_of(deployment, site):
    return load_policy(deployment / "sites" / site / "policy.yaml").secure_sum.peers


def test_each_secret_is_in_one_file_that_only_its_owner_reads(deployment):
    files = contents(deployment)
    secrets = [path for path in files if path.suffix == ".key"]
    assert sorted(str(path.relative_to(deployment)) for path in secrets) == [
        "authority/ca.key",
        "server/server.key",
        *(f"sites/{s}/{key}.key" for s in ("007", "A", "no") for key in ("node", "secure_sum")),
    ]
    for path in secrets:
        assert path.stat().st_mode & 0o777 == 0o600
        assert [other for other, text in files.items() if files[path].strip() in text] == [path]
    assert {path for path, text in files.items() if b"PRIVATE KEY" in text} <= set(secrets)


def test_the_operator_never_holds_a_sites_key(invited, provision, command, tmp_path, monkeypatch):
    kits = {site: tmp_path / site for site in ("A", "007", "no")}
    for site, kit in kits.items():
        assert not list((invited / "sites" / site).glob("*.key"))
        monkeypatch.chdir(shutil.copytree(invited / "sites" / site, kit))
        assert command("keygen", ".")[0] == 0
        code, output, _ = provision("--key", f"{site}={kit / 'public-keys.json'}")
        assert (code, "trial" in output, "Waiting" in output) == (0, False, site != "no")
    fingerprints = set()
    for kit in kits.values():
        monkeypatch.chdir(kit)
        code, output, _ = command("peers", invited / "peers.yaml")
        assert code == 0
        fingerprints |= {line for line in output.splitlines() if line.startswith("Fingerprint")}
        assert load_policy(kit / "policy.yaml").secure_sum.peers == {
            site: public_key(bytes.fromhex((each / "secure_sum.key").read_text())).hex()
            for site, each in kits.items()
        }
    assert len(fingerprints) == 1
    assert {path.name for path in invited.rglob("*.key")} == {"ca.key", "server.key"}


def test_a_made_up_peer_changes_the_fingerprint(deployment, command, monkeypatch):
    monkeypatch.chdir(deployment / "sites/A")
    honest = command("peers", "../../peers.yaml")[1].splitlines()
    other = public_key(bytes(range(32))).hex()
    listed = (deployment / "peers.yaml").read_text()
    (deployment / "forged.yaml").write_text(listed.replace(peers_of(deployment, "A")["no"], other))
    forged = command("peers", "../../forged.yaml")[1].splitlines()
    assert [a == b for a, b in zip(honest, forged, strict=True)] == [True, False, True]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"secure_sum: {{peers: {{A: {'a' * 64}}}}}", "own key"),
        ("secure_sum: {peers: {A: short}}", "operator's peers.yaml"),
        ("secure_sum: {}", "operator's peers.yaml"),
        ("[unclosed", "operator's peers.yaml"),
        ("", "operator's peers.yaml"),
    ],
)
def test_a_wrong_list_of_peers_changes_nothing(deployment, command, tmp_path, text, words):
    (tmp_path / "sent.yaml").write_text(text)
    before, policy = contents(deployment), deployment / "sites/A/policy.yaml"
    code, _, errors = command("peers", tmp_path / "sent.yaml", "--policy", policy)
    assert (code, words in errors, contents(deployment)) == (2, True, before), errors


def test_a_kits_policy_is_the_defaults_and_each_of_its_comments_can_be_switched_on(invited):
    file = invited / "sites/A/policy.yaml"
    policy, text = load_policy(file), file.read_text()
    least = Policy(name="A", state=policy.state, data=policy.data, secure_sum=policy.secure_sum)
    assert policy.model_dump() == least.model_dump()
    assert {"min_images", "apps", "privacy"} <= policy.model_fields_set
    file.write_text(re.sub(r"(?m)^( *)# (\w+: )", r"\1\2", text).replace(": false", ": true"))
    privacy = load_policy(file).privacy
    assert (privacy.budget, privacy.require_dp, privacy.require_secure_sum) == (8, True, True)


def test_an_invitation_can_be_withdrawn(invited, provision):
    assert provision("--revoke", "no")[0] == 0
    assert load_registry(invited / "server/sites.json").invited == ["A", "007"]


def test_every_policy_pins_everyones_real_public_key(deployment):
    expected = {
        kit.name: public_key(bytes.fromhex((kit / "secure_sum.key").read_text())).hex()
        for kit in (deployment / "sites").iterdir()
    }
    for site in ("A", "007", "no"):
        assert load_policy(deployment / "sites" / site / "policy.yaml").name == site
        assert peers_of(deployment, site) == expected


@pytest.mark.parametrize(
    ("host", "address"),
    [
        ("FL.example.org", "fl.example.org"),
        ("192.0.2.7", "192.0.2.7"),
        ("2001:db8::1", "[2001:db8::1]"),
    ],
)
def test_a_kit_trusts_the_server_that_it_connects_to(provision, out, host, address):
    provision("--sites", "A", "--host", host, "--port", 443)
    authority = x509.load_pem_x509_certificate((out / "sites/A/ca.crt").read_bytes())
    server = x509.load_pem_x509_certificate((out / "server/server.crt").read_bytes())
    name = x509.IPAddress(ip_address(host)) if ip_address(host) else x509.DNSName(address)
    verifier = PolicyBuilder().store(Store([authority])).build_server_verifier(name)
    assert verifier.verify(server, []) == [server, authority]
    assert f"{address}:443" in shlex.split((out / "sites/A/start.sh").read_text())


@pytest.mark.parametrize("kit", ["server", "sites/A"])
def test_a_kits_script_runs_the_command_of_its_compose_file(deployment, tmp_path, kit):
    moved = shutil.move(deployment / kit, tmp_path / "a $kit's home")
    (tmp_path / "fedwild").write_text('#!/bin/sh\nprintf "%s\\n" "$PWD" fedwild "$@"\n')
    (tmp_path / "fedwild").chmod(0o755)
    path = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    folder, *words = subprocess.check_output([moved / "start.sh"], env=path, text=True).splitlines()
    [service] = yaml.safe_load((moved / "compose.yaml").read_text())["services"].values()
    assert (folder, words) == (str(moved), service["command"])


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("unit", ["server/fedwild-server.service", "sites/A/fedwild-site.service"])
def test_systemd_accepts_the_units(deployment, unit):
    checked = subprocess.run(["systemd-analyze", "verify", deployment / unit], capture_output=True)
    assert checked.returncode == 0
    assert b"fedwild" not in checked.stderr


@pytest.mark.parametrize(
    "name", ["../up", "a b", "$(id)", "a\nb", "-x", "", "a/b", "..", "'", "\x1b[2J", "x" * 64, "a"]
)
def test_a_hostile_or_repeated_site_name_is_refused(provision, out, name):
    code, _, errors = provision(f"--sites=A,{name}", "--host", "example.org")
    assert code == 2
    assert "\x1b" not in errors
    assert not out.exists()


@pytest.mark.parametrize(
    "host",
    [
        "a;id",
        "a\n",
        "$X",
        "https://a.org",
        "a.org:1",
        "*.org",
        "",
        "::1%a b",
        "1.2.3",
        "\u212a.org",
    ],
)
def test_a_hostile_host_is_refused(provision, out, host):
    code, _, errors = provision("--sites", "A", "--host", host)
    assert (code, "--host" in errors, out.exists()) == (2, True, False)


@pytest.mark.parametrize("style", ["as written", "block"])
def test_adding_and_revoking_change_only_the_peers_of_other_sites(deployment, provision, style):
    policy = deployment / "sites/A/policy.yaml"
    text = policy.read_text()
    text = text if style == "as written" else yaml.safe_dump(yaml.safe_load(text), sort_keys=False)
    policy.write_text(f"{text}# Décidé par le comité\nchannels: [count]\n")
    before, revoked = (
        contents(deployment),
        load_registry(deployment / "server/sites.json").sites["no"],
    )

    assert provision("--sites", "A,D", "--revoke", "no")[0] == 0

    registry = load_registry(deployment / "server/sites.json")
    assert (list(registry.sites), registry.revoked) == (["A", "007"], [revoked])
    assert registry.invited == ["D"]
    assert all(peers_of(deployment, site) == registry.peers() for site in registry.sites)
    assert policy.read_text().endswith("# Décidé par le comité\nchannels: [count]\n")
    changed = {path.name for path, text in before.items() if path.read_bytes() != text}
    assert changed == {"policy.yaml", "sites.json", "peers.yaml", "compose.yaml"}
    services = yaml.safe_load((deployment / "compose.yaml").read_text())["services"]
    assert list(services) == ["superlink", "site-A", "site-007", "site-D"]


def test_sites_can_be_added_after_the_kits_and_the_ca_have_gone_elsewhere(deployment, provision):
    shutil.rmtree(deployment / "sites")
    shutil.rmtree(deployment / "authority")
    code, output, _ = provision("--sites", "D")
    assert (code, "Waiting for the keys of D." in output) == (0, True)
    published = yaml.safe_load((deployment / "peers.yaml").read_text())["secure_sum"]["peers"]
    assert published == peers_of(deployment, "D")
    assert len(published) == 3


def test_a_site_can_bring_keys_that_the_operator_never_sees(
    deployment, provision, command, tmp_path
):
    assert command("keygen", tmp_path / "own")[0] == 0
    assert command("keygen", tmp_path / "own")[0] == 2
    assert provision("--key", f"D={tmp_path / 'own/public-keys.json'}")[0] == 0
    private = bytes.fromhex((tmp_path / "own/secure_sum.key").read_text())
    assert peers_of(deployment, "A")["D"] == public_key(private).hex()
    assert not list((deployment / "sites/D").glob("*.key"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--revoke B", "no site 'B'"),
        ("--host other.org", "every kit names"),
        ("--key D", "SITE=FILE"),
        ("--key D=missing", "Cannot use the key"),
        ("--key D=sites/A/node.key", "private key"),
        ("--key D=ed25519.pub", "two public keys"),
        ("--key D=ed25519.json", "ECDSA"),
        ("--key D=low-order.json", "secure_sum"),
        ("--key A=sites/no/public-keys.json", "revoke it first"),
        ("--key D=sites/A/public-keys.json", "in use or revoked"),
        ("--key D=sites/A/public-keys.json --revoke A", "in use or revoked"),
    ],
)
def test_a_wrong_change_changes_nothing(deployment, provision, monkeypatch, arguments, words):
    monkeypatch.chdir(deployment)
    unusable = ed25519.Ed25519PrivateKey.generate().public_key()
    (deployment / "ed25519.pub").write_bytes(
        unusable.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    )
    keys = json.loads((deployment / "sites/A/public-keys.json").read_text())
    (deployment / "low-order.json").write_text(json.dumps(keys | {"secure_sum": "0" * 64}))
    node = (deployment / "ed25519.pub").read_text()
    (deployment / "ed25519.json").write_text(json.dumps(keys | {"node": node}))
    before = contents(deployment)
    code, _, errors = provision("--sites", "E", *arguments.split())
    assert (code, words in errors) == (2, True), errors
    assert contents(deployment) == before


def test_a_revoked_sites_records_are_never_overwritten(deployment, provision):
    provision("--revoke", "A")
    code, _, errors = provision("--sites", "A")
    assert (code, "Move it away" in errors) == (2, True)


def test_a_folder_with_other_files_is_left_alone(provision, out):
    out.mkdir()
    (out / "compose.yaml").write_text("mine")
    assert provision("--sites", "A", "--host", "example.org")[0] == 2
    assert contents(out) == {out / "compose.yaml": b"mine"}


def test_a_full_disk_leaves_nothing_in_the_way_of_another_try(provision, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(kits, "write_json", fail)
        code, _, errors = provision("--sites", "A", "--host", "example.org")
    assert (code, "No space left" in errors) == (1, True)
    assert provision("--sites", "A", "--host", "example.org")[0] == 0


def test_a_certificate_near_its_end_is_renewed_and_nothing_else(deployment, provision, monkeypatch):
    before = contents(deployment)
    assert provision()[0] == 0
    assert contents(deployment) == before
    monkeypatch.setattr(certificates, "RENEW_WITHIN", timedelta(days=9999))
    assert "restart the server" in provision()[1]
    assert [path.name for path in before if path.read_bytes() != before[path]] == ["server.crt"]


def test_list_flags_take_commas_and_repeats(deployment, provision):
    assert provision("--sites", "D,E", "--sites", "F", "--revoke", "A", "--revoke", "no")[0] == 0
    registry = load_registry(deployment / "server/sites.json")
    assert (list(registry.sites), registry.invited) == (["007"], ["D", "E", "F"])
