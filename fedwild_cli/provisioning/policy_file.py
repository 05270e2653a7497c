"""Writes a site's first policy, and later changes its peers and nothing else."""

import json
from collections.abc import Mapping
from pathlib import Path

import yaml

from fedwild_cli.provisioning.keys import SUM_KEY

POLICY = "policy.yaml"

TEMPLATE = """\
# This file belongs to the site, and no run can change it. FedWild's docs/site.md lists every key.
format: 1
name: {name}
# domain: scanner-a   # shared by sites whose images are alike
state: state
data:
  default: data       # a folder of <class>/<image>, a zip or a manifest
device:
  level: 1            # 1 trains the full model; 5 trains a fifth of it
# apps: []            # the hashes of the code that may run here. Unset: any code at all
# methods: []         # the methods that runs may use. Unset: all
# channels: []        # what may leave. Unset: all but samples
send_samples: false   # true lets pictures of a few test images out, for the report
# privacy: {{budget: 8.0}}
secure_sum:
  key: {key}
  peers: {peers}
"""


def first_policy(site: str, peers: Mapping[str, str]) -> str:
    """Return a policy that permits everything but sample images."""
    return TEMPLATE.format(name=json.dumps(site), key=SUM_KEY, peers=peers_text(peers))


def peers_text(peers: Mapping[str, str]) -> str:
    """Return the value of `secure_sum.peers`. Quoted, since YAML reads 007 or no as other types."""
    return json.dumps(peers, indent=4).replace("\n}", "\n  }")


def with_peers(policy_file: Path, peers: Mapping[str, str]) -> str | None:
    """Return the file's text with these peers, and the site's own edits and comments intact.

    Return None if that cannot be done.
    """
    try:
        text = policy_file.read_text(encoding="utf-8")
        old = _value(_value(yaml.compose(text, yaml.SafeLoader), "secure_sum"), "peers")
        end = old.end_mark if old.flow_style else old.value[-1][1].end_mark
        changed = text[: old.start_mark.index] + peers_text(peers) + text[end.index :]
        expected = yaml.safe_load(text)
        expected["secure_sum"]["peers"] = dict(peers)
        return changed if yaml.safe_load(changed) == expected else None
    except (OSError, ValueError, LookupError, yaml.YAMLError):
        return None


def _value(mapping: yaml.Node | None, key: str) -> yaml.MappingNode:
    for name, value in mapping.value if isinstance(mapping, yaml.MappingNode) else ():
        if name.value == key and isinstance(value, yaml.MappingNode):
            return value
    raise KeyError(key)
