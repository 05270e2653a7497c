"""A site's policy: what it has, and what it permits. No run can change it."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import Field, PositiveInt, StrictBool

from fedwild.channels import SAMPLES
from fedwild.config.schema import Config
from fedwild.config.sections import PrivacyOptions
from fedwild.config.validation import validate
from fedwild.data.sources import source_within
from fedwild.errors import InputError, Refusal
from fedwild.levels import FULL_LEVEL, Level
from fedwild.methods import Trait
from fedwild.options import Options
from fedwild.plugins.loading import SUFFIX, load_plugins, plugin_name
from fedwild.protocol import Name

ALWAYS_PERMITTED = ("profile", "refusal", "budget")
APPS_CHECKED = "FEDWILD_APPS_CHECKED"
"""Set in the environment by `fedwild serve`, which is what enforces `apps`."""

Hex256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class DevicePolicy(Options):
    """`device.*`"""

    level: Level = Field(default=FULL_LEVEL, description="The widest level that the site trains.")
    memory_mb: PositiveInt | None = Field(
        default=None, description="The memory that training may use. Unset: all of it."
    )
    threads: PositiveInt | None = Field(
        default=None, description="CPU threads to use. Unset: the run's `threads`."
    )


class PrivacyPolicy(Options):
    """`privacy.*`"""

    budget: float | None = Field(
        default=None, ge=0, description="The lifetime epsilon of each data set. Unset: no cap."
    )
    delta: float = Field(
        default=PrivacyOptions().delta, gt=0, lt=1, description="The delta of that epsilon."
    )
    require_dp: bool = Field(
        default=False, description="Send nothing about the records that DP does not cover."
    )


class SecureSumPolicy(Options):
    """`secure_sum.*`"""

    key: Path = Field(description="The file with the site's private X25519 key, in hex.")
    peers: dict[Name, Hex256] = Field(description="Every site's public key, in hex, by name.")


class Policy(Options):
    """The contents of a policy file. Relative paths start at the file's folder."""

    format: Literal[1] = 1
    name: Name = Field(description="The site's name in every run.")
    domain: Name | None = Field(default=None, description="Its domain, if it declares one.")
    state: Path = Field(description="The folder for its ledger, egress log and caches.")
    data: dict[str, Path] = Field(description="Its data sets, by the name in a run's `data.name`.")
    device: DevicePolicy = DevicePolicy()
    apps: list[Hex256] | None = Field(
        default=None, description="The hashes of the apps that may run. Unset: any."
    )
    methods: list[str] | None = Field(
        default=None, description="The methods that runs may use. Unset: all."
    )
    plugins: list[str] = Field(
        default=[],
        description="The plug-ins that it loads: installed ones' names, or paths of .py files.",
    )
    channels: list[str] | None = Field(
        default=None, description="The channels that may leave. Unset: all but `samples`."
    )
    send_samples: StrictBool = Field(
        default=False, description="Let pictures of a few test images out, for the run's report."
    )
    privacy: PrivacyPolicy = PrivacyPolicy()
    secure_sum: SecureSumPolicy | None = None

    def permits(self, channel: str) -> bool:
        """Say whether a channel may leave."""
        if channel == SAMPLES and (self.privacy.require_dp or not self.send_samples):
            return False
        return self.channels is None or channel in (*self.channels, *ALWAYS_PERMITTED)

    def permitted_plugins(self, wanted: list[str]) -> list[str]:
        """Load the policy's own plug-ins, if they include all that a run names. Never the run's."""
        if barred := sorted(set(wanted) - set(map(plugin_name, self.plugins))):
            raise Refusal(f"Its policy does not list the plug-ins: {', '.join(barred)}.")
        try:
            load_plugins(self.plugins)
        except InputError as error:
            print(error, file=sys.stderr)
            raise Refusal("A plug-in of its policy cannot be loaded. See its own log.") from None
        return wanted

    def admit(self, config: Config) -> None:
        """Raise Refusal, with the reason, if a run asks for more than the policy gives."""
        if self.apps is not None and APPS_CHECKED not in os.environ:
            # This stops no hostile app. It tells an honest one that the pins are not in force.
            raise Refusal("Its policy pins apps, but its node was not started by `fedwild serve`.")
        if config.data.name not in self.data:
            raise Refusal(f"It has no data set '{config.data.name}'. Check data.name.")
        if self.methods is not None and (barred := set(config.methods) - set(self.methods)):
            names = ",".join(sorted(barred))
            raise Refusal(f"Its policy does not permit {names}. Add without=[{names}].")
        needed = [name for name, spec in config.channels().items() if not spec.optional]
        if withheld := [name for name in needed if not self.permits(name)]:
            raise Refusal(f"Its policy does not let these channels leave: {', '.join(withheld)}.")
        if self.privacy.require_dp and not config.providers(Trait.NOISES_STATISTICS):
            raise Refusal("Its policy requires DP for all that leaves. Use recipe=private.")
        if self.device.level != FULL_LEVEL and not config.providers(Trait.PRUNES):
            raise Refusal(
                f"Its device budget is level {self.device.level}, and this run trains the full "
                "model. Add methods=[dapperfl]."
            )


def load_policy(path: Path) -> Policy:
    """Read a policy file, and make its paths absolute."""
    try:
        policy = validate(Policy, yaml.safe_load(path.read_bytes()))
    except (OSError, yaml.YAMLError, InputError) as error:
        raise InputError(f"The policy {path} cannot be used: {error}") from None
    folder = path.resolve().parent
    secure_sum = policy.secure_sum and policy.secure_sum.model_copy(
        update={"key": folder / policy.secure_sum.key}
    )
    data = {name: source_within(folder, location) for name, location in policy.data.items()}
    plugins = [str(folder / each) if each.endswith(SUFFIX) else each for each in policy.plugins]
    located = {"state": folder / policy.state, "data": data, "plugins": plugins}
    return policy.model_copy(update={**located, "secure_sum": secure_sum})
