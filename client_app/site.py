"""The site that a message is for: a deployed one, or one that a simulated node plays."""

import hashlib
import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import cast
from urllib.parse import quote

from client_app.activity import Activity
from client_app.policy import NOISE_SECRET, DevicePolicy, Policy, PrivacyPolicy
from fedwild.config.schema import Config, Trait
from fedwild.config.sections import MIN_IMAGES
from fedwild.data import domain
from fedwild.data.cache import cache_root
from fedwild.data.classes import class_key
from fedwild.data.contract import SiteData
from fedwild.data.findings import SizeFinding
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.sites import Simulation, local_site, simulate
from fedwild.data.splits import trainable_if_possible
from fedwild.documents import leaves
from fedwild.errors import Refusal
from fedwild.levels import FULL_LEVEL
from fedwild.messages.protocol import Request
from fedwild.planning.rules import likely_image_size
from fedwild.privacy.noise import Noise, kept_secret
from fedwild.runs.folder import MAY_CHANGE_ON_RESUME
from fedwild.seeding import derive_seed

NodeConfig = Mapping[str, bool | float | int | str]
NO_POLICY = "This node has no policy. Start it with --node-config 'policy=\"FILE\"'."


class Site:
    """A deployed site. Its policy, not the server, says where its data and state are."""

    is_simulated = False

    def __init__(self, policy: Policy, config: Config) -> None:
        if config.model.suits(policy.device.level):
            device = policy.device.model_copy(update={"level": FULL_LEVEL})
            policy = policy.model_copy(update={"device": device})
        self.policy = policy
        self.config = config
        self.activity = Activity(None if self.is_simulated else policy.state)

    @property
    def held_out(self) -> bool:
        """Whether the site only scores the finished model."""
        return self.policy.domain is not None and self.policy.domain == self.config.data.holdout

    @cached_property
    def cache(self) -> Path:
        """The folder for what the site can make again."""
        return self.policy.state / "cache"

    @cached_property
    def data(self) -> SiteData:
        """The site's images."""
        own = local_site(
            self.policy.name,
            self.policy.domain or self.policy.name,
            self.policy.data[self.config.data.name],
            self.policy.data_options(self.config.data),
            self.config.data_seed,
            held_out=self.held_out,
            cache_dir=self.cache,
            reader=self.config.task_options.reader(),
            likely_size=likely_image_size(self.config),
        )
        return _as_trained_on(own, self.config, self.policy.min_images)

    def without_near_duplicates(self, request: Request) -> "Site":
        """Return the site as it would be if no image had moved to join a similar one."""
        return Site(self.policy, self.config.without_near_duplicates())

    def report_data_problems(self) -> None:
        """Name damaged and ignored files in the site's own log, and nowhere else."""
        for warning in getattr(self.data, "warnings", ()):
            if self.config.plan_around is None or not isinstance(warning, SizeFinding):
                self.warn(warning)

    def warn(self, text: str) -> None:
        """Tell the site's own administrator."""
        print(f"Warning: {text}", file=sys.stderr)

    def class_names(self) -> list[str]:
        """Return the names that may leave. A stray folder's, or a rare disease's, may not."""
        declared, shown = set(map(class_key, self.policy.classes)), self.data.per_class()
        return [
            name
            for name in self.data.classes
            if class_key(name) in declared or shown[class_key(name)] >= self.policy.min_images
        ]

    def noise(self, request: Request, stamps: Mapping[str, str], purpose: str) -> Noise:
        """Return a source of privacy noise."""
        return Noise.secret()

    def masking_keys(self, members: Sequence[str]) -> tuple[bytes, dict[str, bytes]]:
        """Return the site's private key for secure sums, and the public keys that it trusts."""
        if (keys := self.policy.secure_sum) is None:
            raise Refusal(
                "Its policy has no keys for secure_sum. Run `fedwild keygen` and `fedwild peers` "
                "at the site."
            )
        peers = {name: bytes.fromhex(key) for name, key in keys.peers.items()}
        return bytes.fromhex(keys.key.read_text()), peers


class SimulatedSite(Site):
    """A share of the server's data."""

    is_simulated = True

    def __init__(self, request: Request, config: Config) -> None:
        if request.site is None or config.sites.state is None:
            raise Refusal(NO_POLICY)
        simulation, levels = _simulation(
            request.run,
            config.data,
            config.data_seed,
            config.task_options.reader(),
            likely_image_size(config),
            *config.sites.levels,
        )
        min_images = MIN_IMAGES if config.sites.policy == "standard" else 1
        self.data = _as_trained_on(simulation.site(request.site), config, min_images)
        prunes = config.providers(Trait.PRUNES)
        level = levels[self.data.name] if prunes else FULL_LEVEL
        policy = Policy(
            name=self.data.name,
            domain=self.data.domain,
            state=Path(config.sites.state) / _folder_name(self.data.name),
            data={config.data.name: Path()},
            device=DevicePolicy(level=level),
            apps="any",
            min_images=min_images,
            # Whoever runs a simulation owns its sites, so choosing a method is their consent.
            opt_in=[name for name, spec in config.channels().items() if spec.opt_in],
            report_by=config.report.by,
            send_samples=config.sites.send_samples,
            privacy=PrivacyPolicy(**config.privacy.model_dump(exclude_none=True)),
        )
        super().__init__(policy, config)

    @property
    def held_out(self) -> bool:
        return self.data.held_out

    @cached_property
    def cache(self) -> Path:
        return cache_root()

    def without_near_duplicates(self, request: Request) -> Site:
        return SimulatedSite(request, self.config.without_near_duplicates())

    def warn(self, text: str) -> None:
        """It has none. The server has already reported what is wrong with the data."""

    def class_names(self) -> list[str]:
        """All of them: they are the names of the user's own folders."""
        return list(self.data.classes)

    def noise(self, request: Request, stamps: Mapping[str, str], purpose: str) -> Noise:
        """Repeatable, so that a resumed run gives the same bytes, but only for the same release.

        Two different values under one draw of noise would show their exact difference.
        """
        config, name = self.config, self.policy.name
        if config.data.path is None:  # The demo's images are public.
            labels = name, "noise", request.round, request.step, purpose
            return Noise.seeded(derive_seed(config.seed, *labels))
        settings = {
            key: value
            for key, value in leaves(config.to_document())
            if key not in (*MAY_CHANGE_ON_RESUME, "data.path", "sites.state")
        }
        question = request.model_dump(exclude={"run", "config", "delivery"})
        release = [name, purpose, question, stamps, settings, self.data.fingerprint]
        secret = kept_secret(self.policy.state / NOISE_SECRET)
        return Noise.keyed(secret, json.dumps(release, sort_keys=True))

    def masking_keys(self, members: Sequence[str]) -> tuple[bytes, dict[str, bytes]]:
        """A simulation's keys come from the sites' names, and so are not secret."""
        from fedwild.privacy.masks import public_key

        private = {name: hashlib.sha256(name.encode()).digest() for name in members}
        return private[self.policy.name], {name: public_key(key) for name, key in private.items()}


def _as_trained_on(data: SiteData, config: Config, min_images: int) -> SiteData:
    """What DP covers is computed without near-duplicates, and there no image may move another."""
    may_move = config.data.near_duplicates and config.data.split_rule == "hashed"
    return trainable_if_possible(cast(domain.Site, data), min_images) if may_move else data


@lru_cache(maxsize=2)  # With and without near-duplicates.
def _simulation(
    run: str, options: DataOptions, seed: int, reader: Reader, likely_size: int | None, *levels: int
) -> tuple[Simulation, dict[str, int]]:
    """Return the sites and their levels. `run` is a key, since files may change between runs."""
    simulation = simulate(options, seed, reader, likely_size)
    # Levels go across the domains first, so that weak hardware does not stand for one domain.
    seen: Counter[str] = Counter()
    turns = {}
    for site in simulation.sites:
        if not site.held_out:
            turns[site.name] = seen[site.domain]
            seen[site.domain] += 1
    order = sorted(turns, key=turns.__getitem__)
    assigned = {name: levels[position % len(levels)] for position, name in enumerate(order)}
    return simulation, {site.name: assigned.get(site.name, FULL_LEVEL) for site in simulation.sites}


def _folder_name(site: str) -> str:
    escaped = "".join(char if char.isalnum() else quote(char, safe=" ") for char in site)
    return escaped if escaped.strip(".") else escaped.replace(".", "%2E")
