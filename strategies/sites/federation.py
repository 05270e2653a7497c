"""The run's sites as one body: who is there, and asking them until a quorum has answered."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from fedwild.config.schema import Config, Trait
from fedwild.errors import FedWildError, InputError, suggest
from fedwild.messages.channels import ChannelSpec
from fedwild.messages.protocol import Participant, Profile
from fedwild.messages.wire import Payload, add_into
from fedwild.model_spec import ModelSpec
from fedwild.runs.folder import RunFolder
from fedwild.training.task import Task, load_task
from strategies.aggregation import Collect, screened
from strategies.contracts import Ask, Query, Total
from strategies.server_training import ServerImages
from strategies.sites.enrolment import enrol
from strategies.sites.exchange import SiteExchange, SiteRecord, SiteRegistry, list_reasons
from strategies.sites.link import Failure, Link, Messenger
from strategies.sites.presence import DeployedPresence, Presence, SimulatedPresence
from strategies.sites.simulation import (
    SimulatedData,
    check_data,
    require_affordable,
    require_suitable_sites,
    with_site_state,
)

Result = TypeVar("Result")
ATTEMPTS = 3
POLL_SECONDS = 0.5


class SiteFederation:
    """Implements `strategies.contracts.Federation`, and the waiting that the workflow needs."""

    def __init__(
        self,
        config: Config,
        registry: SiteRegistry,
        messenger: Messenger,
        presence: Presence,
        warn: Callable[[str], None],
    ) -> None:
        self.config, self.registry, self.presence = config, registry, presence
        self.collect = Collect()
        self.server = ServerImages(config, simulated=messenger.link.is_simulated)
        self._warn = warn
        self._messenger = messenger
        self._not_enrolled: dict[str, str] = {}
        self._named: set[tuple[str, str]] = set()
        messenger.classes = registry.classes

    @property
    def round(self) -> int:
        return self._messenger.round

    @round.setter
    def round(self, number: int) -> None:
        self._messenger.round = number

    @property
    def model_spec(self) -> ModelSpec:
        return ModelSpec.of(self.config, len(self.registry.classes))

    @property
    def task(self) -> Task[Any]:
        """The run's task, for the classes that are known so far."""
        return load_task(self.config, self.registry.classes)

    @property
    def is_simulated(self) -> bool:
        return self._messenger.link.is_simulated

    def channels(self) -> Mapping[str, ChannelSpec]:
        """Return all that the sites may be asked for."""
        return self.config.channels()

    def of_members(self) -> dict[str, Self]:
        """Return the same sites as each of an ensemble's members addresses them, by its prefix."""
        return {
            prefix: self.under(config)
            for method in self.config.methods.values()
            for prefix, config in method.members(self.config).items()
        }

    def under(self, config: Config) -> Self:
        """Return the same sites, for a model of another config, from round 0."""
        view, sites = copy.copy(self), self._messenger.config.sites
        view.config = config
        view._messenger = self._messenger.for_config(config.model_copy(update={"sites": sites}))
        return view

    def gather(self) -> None:
        """Wait for the sites and enrol them, which settles the classes. Raise if too few came."""
        config, registry = self.config, self.registry
        expected = 1 if self.is_simulated or self.members() else config.sites.expected
        self.wait_for_sites(max(expected, len(registry.members)))
        if len(registry.members) < expected or not self.members():
            heading = f"{len(self.members())} sites joined, and the run needs {expected}."
            hint = ["Check that they are running and registered, or raise round.patience."]
            raise FedWildError("\n".join([heading, *(list_reasons(self.absent()) or hint)]))
        if len(registry.classes) < (least := config.task_options.reader().least_classes):
            needed = "two classes or more" if least > 1 else "a class"
            raise InputError(f"Training needs {needed}, and the sites have {registry.classes}.")
        holdout = config.data.holdout
        if holdout is not None and not any(site.held_out for site in self.everyone()):
            domains = {site.domain for site in self.everyone() if site.domain}
            raise InputError(
                f"data.holdout: no site has the domain '{holdout}'. {suggest(holdout, domains)}"
            )
        require_suitable_sites(config, [site.level for site in self.members()])

    def everyone(self) -> list[SiteRecord]:
        return self.registry.everyone()

    def members(self) -> list[SiteRecord]:
        return self.registry.training()

    def full_model_members(self) -> list[SiteRecord]:
        return [site for site in self.members() if self.config.holds_full_model(site.level)]

    def stand_down(self, site: Participant) -> None:
        self.registry.members[site.name].held_out = True

    def warn(self, text: str) -> None:
        self._warn(text)

    def present(self, sites: Sequence[Participant]) -> list[Participant]:
        """Return those of the sites that are within reach."""
        return self._exchange(self.registry.members, needed=0).reachable(sites)

    def absent(self) -> dict[str, str]:
        """Return why each site that is out of reach, or could not join, is so."""
        here = {site.name for site in self.present(self.members())}
        missing = {
            site.name: "it is not connected" for site in self.members() if site.name not in here
        }
        return missing | self._not_enrolled | self.presence.absent

    def take_in_arrivals(self) -> None:
        """Enrol the sites that have come since the last look, without waiting for others."""
        self._enrol(self.presence.arrivals())

    def wait_for_sites(self, expected: int) -> None:
        """Wait, within `round.patience`, for that many sites to answer, and for all online ones."""
        self._wait_until(
            lambda here: (
                here + self.presence.refusals() >= expected and not self.presence.is_awaiting()
            )
        )

    @contextmanager
    def asking_ahead(self, asks: Iterable[Ask]) -> Iterator[None]:
        """Let queries that will follow go with those of the block. A masked sum must go alone."""
        ahead, specs = self._messenger.ahead, self.channels()
        is_masked = self.config.providers(Trait.MASKS_SUMS)
        ahead.expected = [
            (query, sites)
            for query, sites in (() if self.is_simulated else asks)
            if not (is_masked and any(specs[name].summed for name in query.expect))
        ]
        try:
            yield
        finally:
            ahead.expected = ()

    def at_work(self) -> dict[str, list[str]]:
        """Return the steps that each site has yet to answer. Any thread may ask."""
        return dict(self._messenger.at_work)

    def troubles(self) -> dict[str, str]:
        """Return why each site is out of reach, or gave no usable reply. Any thread may ask."""
        return self._messenger.refusals | self._not_enrolled | self.presence.absent

    def each(self, query: Query, sites: Sequence[Participant]) -> dict[str, Payload]:
        exchange = self._exchange(self.registry.members, needed=0)
        replies = {site.name: reply for site, reply in screened(exchange, query, sites)}
        self.report_failures(query.step, exchange.reasons())
        return replies

    def total(self, query: Query, sites: Sequence[Participant]) -> Total:
        def attempt(exchange: SiteExchange) -> tuple[Total, int]:
            total = self.collect.total(exchange, query, sites)
            return total, len(total.sites)

        total, exchange = self.with_quorum(query.step, len(sites), attempt)
        self.report_failures(query.step, exchange.reasons())
        return total

    def total_by(
        self, query: Query, sites: Sequence[Participant], group_of: Mapping[str, str]
    ) -> dict[str, Payload]:
        def attempt(exchange: SiteExchange) -> tuple[dict[str, Payload], int]:
            totals: dict[str, Payload] = {}
            good = 0
            for site, reply in screened(exchange, query, sites):
                total, good = totals.setdefault(group_of[site.name], {}), good + 1
                for name, channel in reply.items():
                    add_into(total.setdefault(name, {}), channel)
            return totals, good

        totals, exchange = self.with_quorum(query.step, len(sites), attempt)
        self.report_failures(query.step, exchange.reasons())
        return totals

    def with_quorum(
        self, what: str, wanted: int, attempt: Callable[[SiteExchange], tuple[Result, int]]
    ) -> tuple[Result, SiteExchange]:
        """Return the first attempt with enough good replies. Raise if none can be expected."""
        needed = max(1, math.ceil(self.config.round.quorum * wanted - 1e-9))
        for attempts_left in reversed(range(ATTEMPTS)):
            exchange = self._exchange(self.registry.members, needed)
            result, good = attempt(exchange)
            if good >= exchange.needed:
                return result, exchange
            away = self.absent().keys() & self.registry.members.keys()
            if not (
                attempts_left and (away or any(f.may_pass for f in exchange.failures.values()))
            ):
                break
            self.warn(f"Round {self.round}: '{what}' missed its quorum. Waiting for sites.")
            if not self._wait_for_quorum(exchange.needed, exchange.failures):
                break
        raise FedWildError(
            "\n".join(
                [
                    f"Round {self.round}: '{what}' got {good} good replies of {wanted}, and needs "
                    f"{exchange.needed}. Mend the cause and use --resume, or start a new run "
                    "with other settings.",
                    *list_reasons(self.absent() | exchange.reasons()),
                ]
            )
        )

    def report_failures(self, step: str, reasons: Mapping[str, str]) -> None:
        """Name the sites that a step went without."""
        # One that never joined is named once, and not in every round.
        news = {name: why for name, why in reasons.items() if (name, why) not in self._named}
        self._named |= {each for each in news.items() if each[0] in self._not_enrolled}
        for line in list_reasons(news):
            self.warn(f"Round {self.round}, '{step}' went without {line}")

    def _wait_for_quorum(self, needed: int, failures: Mapping[str, Failure]) -> bool:
        """Wait until enough of the lost sites are back to ask again, and say whether they are."""

        def is_enough(sites: int) -> bool:
            # Sites that are here, but refused or were rejected, are likely to do so again.
            return sites - sum(not each.may_pass for each in failures.values()) >= needed

        held_out = [site for site in self.registry.everyone() if site.held_out]
        self._wait_until(lambda here: is_enough(here - len(self.present(held_out))))
        return self.is_simulated or is_enough(len(self.present(self.members())))

    def _comes_back(self, site: str, step: str) -> bool:
        """Without rounds a site has no later turn, so it is worth waiting for."""
        self.warn(
            f"{site} was lost in '{step}', as {self.presence.absent.get(site, 'it left')}. Waiting "
            f"up to {self.config.round.patience:g} s for it."
        )
        self._wait_until(lambda here: self.presence.node_of(site) is not None, admits=False)
        return self.presence.node_of(site) is not None

    def _wait_until(self, is_enough: Callable[[int], bool], *, admits: bool = True) -> None:
        """Take in arrivals until the number of sites within reach will do, or patience ends."""
        until = time.monotonic() + self.config.round.patience
        arrivals = self.presence.arrivals(urgent=True)
        while not self.is_simulated and time.monotonic() < until:
            known = {*self.registry.members, *self._not_enrolled}
            known |= {profile.name for profile, _ in arrivals}
            if is_enough(sum(self.presence.node_of(name) is not None for name in known)):
                break
            time.sleep(POLL_SECONDS)
            arrivals += self.presence.arrivals(urgent=True)
        if not admits:
            for name in {profile.name for profile, _ in arrivals} - self.registry.members.keys():
                self.presence.lose(name, "it came after the others had begun")
            arrivals = [each for each in arrivals if each[0].name in self.registry.members]
        # Enrolled together, so that the class list does not depend on who was quickest.
        self._enrol(arrivals)

    def _enrol(self, arrivals: Sequence[tuple[Profile, int]]) -> None:
        if not arrivals:
            return
        record = enrol(
            arrivals, self.registry, self.config, lambda new: self._exchange(new, 0), self.warn
        )
        self._not_enrolled |= record.reasons()
        for name in self._not_enrolled.keys() & self.registry.members.keys():
            del self._not_enrolled[name]

    def _exchange(self, members: Mapping[str, SiteRecord], needed: int) -> SiteExchange:
        waits = members is self.registry.members and not (self.config.rounds or self.is_simulated)
        comes_back = self._comes_back if waits else None
        return SiteExchange(
            self._messenger, self.presence, members, self.channels(), needed, comes_back
        )

    def keep_sites_of(self, earlier: "SiteFederation") -> None:
        """Go on with the sites that said hello under another config, and do not greet them anew."""
        self.presence, self._not_enrolled = earlier.presence, earlier._not_enrolled


def connect(
    link: Link,
    run: str,
    config: Config,
    folder: RunFolder,
    registry: SiteRegistry,
    warn: Callable[[str], None],
    data: SimulatedData | None = None,
) -> SiteFederation:
    """Return the sites behind a link. A simulation's `data` is checked here, unless it is given."""
    require_affordable(config, simulated=link.is_simulated)
    is_private = config.providers(Trait.NOISES_STATISTICS)
    presence: Presence
    if link.is_simulated:
        data = data or check_data(config)
        if is_private:  # A deployment's operator would give this list.
            registry.classes = registry.classes or data.classes
        messenger = Messenger(link, run, with_site_state(config, folder))
        presence = SimulatedPresence(messenger, data.sites)
    elif config.data.pool:
        raise InputError("Only a simulation can pool data. Drop data.pool and `pooled`.")
    elif is_private and not registry.classes:
        raise InputError("No DP covers sites' class names. Give the list: classes=[a,b].")
    else:
        messenger = Messenger(link, run, config)
        presence = DeployedPresence(messenger)
    federation = SiteFederation(config, registry, messenger, presence, warn)
    if federation.server.are_given and not registry.classes:
        registry.classes[:] = federation.server.data.classes
    return federation
