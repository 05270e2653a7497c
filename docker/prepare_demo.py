"""Provisions the Compose demo, and gives each site one domain of the demo's digits."""

import shutil
import sys
from pathlib import Path

from fedwild.data.demo import demo_data
from fedwild_cli.provisioning.changes import Request, apply
from fedwild_cli.provisioning.keys import write_own_keys

LEVELS = {"blended": 1, "fonts": 3, "mnist": 5}


def prepare(folder: Path) -> None:
    """Write the deployment, unless an earlier start has."""
    if folder.exists():
        return
    draft = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    apply(Request(host="superlink", sites=[f"{domain}-0" for domain in LEVELS]), draft)
    # In a real deployment, each site takes this step on its own machine.
    write_own_keys(sorted((draft / "sites").iterdir()))
    apply(Request(), draft)
    for domain, level in LEVELS.items():
        kit = draft / "sites" / f"{domain}-0"
        shutil.copytree(demo_data() / domain, kit / "data", dirs_exist_ok=True)
        policy = (kit / "policy.yaml").read_text().replace("level: 1", f"level: {level}")
        (kit / "policy.yaml").write_text(f"{policy}domain: {domain}\n")
    draft.rename(folder)


if __name__ == "__main__":
    prepare(Path(sys.argv[1]))
