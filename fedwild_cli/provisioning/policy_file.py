"""Writes a site's first policy, and later changes its peers and nothing else."""

import hashlib
import json
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field

from client_app.policy import Hex256, load_policy
from fedwild.config.sections import MIN_IMAGES
from fedwild.config.validation import validate
from fedwild.errors import InputError
from fedwild.messages.protocol import Name
from fedwild.options import Options
from fedwild.privacy.masks import public_key
from fedwild.storage import write_atomically
from fedwild_cli.provisioning.keys import PUBLIC_KEYS, SUM_KEY, give_to_folders_owner

POLICY = "policy.yaml"

TEMPLATE = """\
# This file belongs to the site, and no run can change it. See FedWild's docs/how-to/run-a-site.md.
format: 1
name: {name}
# domain: scanner-a   # shared by sites whose images are alike
state: state
data:
  default: data       # a folder of <class>/<image>, a zip or a manifest; here or on a share
device:
  level: 1            # 1 trains the full model; 5 trains a fifth of it
  use: auto           # or cpu, cuda or cuda:1. auto takes a GPU if one works
min_images: {min_images}        # no sum or average of fewer images leaves, but counts of results do
apps: installed       # the code that may run here. Or a list of hashes, or: any
# methods: []         # the methods that runs may use. Unset: all
# report_by: [sex]    # the columns of your table by which a run may ask for figures
# opt_in: []          # consent to channels that show single images or reach other sites
send_samples: false   # true lets pictures of a few test images out, for the report
privacy:
  require_secure_sum: false   # true: model updates and additive statistics leave only masked
  require_dp: false           # true: nothing leaves that DP does not cover. It needs a budget
  # budget: 8.0               # each data set's lifetime epsilon. Unset: no cap
secure_sum:
  key: {key}
  # `fedwild peers peers.yaml` fills these in
  peers: {peers}
"""


class _PeersFile(Options):
    secure_sum: dict[Literal["peers"], dict[Name, Hex256]] = Field(min_length=1)


def first_policy(site: str, peers: Mapping[str, str]) -> str:
    """Return a policy that spells out the defaults."""
    return TEMPLATE.format(
        name=json.dumps(site), min_images=MIN_IMAGES, key=SUM_KEY, peers=peers_text(peers)
    )


def pin_peers(peers_file: Path, policy_file: Path) -> list[str]:
    """Take the operator's list of peers into a site's policy, and return what to tell its owner."""
    policy = load_policy(policy_file)
    if policy.secure_sum is None:
        raise InputError(f"{policy_file} has no `secure_sum` block. Copy it from the site's kit.")
    try:
        own = public_key(bytes.fromhex(policy.secure_sum.key.read_text())).hex()
    except (OSError, ValueError):
        raise InputError(
            f"Cannot read the site's key in {policy.secure_sum.key}. `fedwild keygen` makes it."
        ) from None
    try:
        peers = validate(_PeersFile, yaml.safe_load(peers_file.read_bytes())).secure_sum["peers"]
    except (OSError, yaml.YAMLError, InputError) as error:
        raise InputError(
            f"Cannot use {peers_file}: {str(error).rstrip('.')}. Give the operator's peers.yaml."
        ) from None
    if peers.get(policy.name) != own:
        raise InputError(
            f"{peers_file} does not list this site's own key as '{policy.name}'. Send the operator "
            f"{PUBLIC_KEYS}, and ask for a new list."
        )
    if not write_peers(policy_file, peers):
        raise InputError(f"Cannot change {policy_file}. Replace its `secure_sum.peers` by hand.")
    digest = hashlib.sha256(json.dumps(peers, sort_keys=True).encode()).hexdigest()
    return [
        f"Pinned the keys of {', '.join(sorted(peers))}.",
        f"Fingerprint: {' '.join(textwrap.wrap(digest[:48], 4))}",
        "Compare it with each of those sites directly, and not through the operator.",
    ]


def peers_text(peers: Mapping[str, str]) -> str:
    """Return the value of `secure_sum.peers`. Quoted, since YAML reads 007 or no as other types."""
    return json.dumps(peers, indent=4).replace("\n}", "\n  }")


def write_peers(policy_file: Path, peers: Mapping[str, str]) -> bool:
    """Replace a policy's peers, with its edits and comments intact. Say whether that worked."""
    try:
        text = policy_file.read_text(encoding="utf-8")
        old = _value(_value(yaml.compose(text, yaml.SafeLoader), "secure_sum"), "peers")
        end = old.end_mark if old.flow_style else old.value[-1][1].end_mark
        changed = text[: old.start_mark.index] + peers_text(peers) + text[end.index :]
        expected = yaml.safe_load(text)
        expected["secure_sum"]["peers"] = dict(peers)
        if yaml.safe_load(changed) != expected:
            return False
        write_atomically(policy_file, changed.encode())
        give_to_folders_owner([policy_file])
    except (OSError, ValueError, LookupError, yaml.YAMLError):
        return False
    return True


def _value(mapping: yaml.Node | None, key: str) -> yaml.MappingNode:
    for name, value in mapping.value if isinstance(mapping, yaml.MappingNode) else ():
        if name.value == key and isinstance(value, yaml.MappingNode):
            return value
    raise KeyError(key)
