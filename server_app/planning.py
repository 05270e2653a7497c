"""Asks the sites for their fingerprints, plans from them, and keeps the plan with the run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from fedwild.config.schema import Config, Trait
from fedwild.documents import Choice, Notes, leaves
from fedwild.machine import usable_cores
from fedwild.messages.channels import FINGERPRINT, MASK_FINGERPRINT, OBJECT_FINGERPRINT
from fedwild.messages.wire import scalars
from fedwild.planning import rules
from fedwild.planning.compose import with_encoder
from fedwild.planning.draft import Plan, SiteStatistics
from fedwild.planning.duration import site_seconds
from fedwild.planning.volumes import plan_volumes, volume_seconds
from fedwild.runs.folder import FORMAT, MAY_CHANGE_ON_RESUME, RunFolder
from fedwild.storage import write_json
from fedwild.tasks.mask_values import values_channel, values_in
from fedwild.tasks.volumes.fingerprint import empty_fingerprint, statistics_in
from fedwild.text import duration
from server_app.report.wording import setting
from strategies.contracts import Query
from strategies.sites.federation import SiteFederation
from strategies.sites.simulation import SimulatedData

EXPECTED = scalars(images=0, side=0, has_gpu=0, gigaflops=0)
SECONDS_OF_EXCHANGES = 45.0
"""What a deployment spends on polling and on sending the encoder, at the least."""
DEADLINE_MARGIN = 4
"""How many times its expected computing a deployed site is given, as the estimate is rough."""


def fingerprints(asked: Config) -> Query:
    """Return the request for a site's fingerprint."""
    of_volumes = empty_fingerprint() if asked.input_spec.is_volume else {}
    own = asked.task_options.fingerprint
    of_objects = scalars(object_size=0) if own in (OBJECT_FINGERPRINT, MASK_FINGERPRINT) else {}
    of_objects |= values_channel() if own is MASK_FINGERPRINT else {}
    return Query(FINGERPRINT.step, {FINGERPRINT.name: EXPECTED | of_volumes | of_objects})


def needs_statistics(asked: Config) -> bool:
    """Say whether anything about the sites could change the plan."""
    return _plans_volumes(asked) or rules.needs_statistics(asked)


def plan_for(asked: Config, sites: Sequence[SiteStatistics]) -> Plan:
    """Return the plan, by the rules for images or those for volumes."""
    return (plan_volumes if _plans_volumes(asked) else rules.plan_for)(asked, sites)


def _plans_volumes(asked: Config) -> bool:
    return asked.plan_around is not None and asked.input_spec.is_volume


def takes_fingerprints(asked: Config, *, simulated: bool) -> bool:
    """Say whether the sites are asked before the run is planned."""
    is_demo = simulated and asked.data.path is None
    return needs_statistics(asked) and not (is_demo or asked.providers(Trait.TRAINS_PRIVATELY))


def gather_statistics(
    asked: Config,
    connect: Callable[[], SiteFederation],
    data: SimulatedData | None,
    *,
    simulated: bool,
) -> list[SiteStatistics]:
    """Return what the plan needs of each training site."""
    if not needs_statistics(asked) or (simulated and asked.data.path is None):
        return []
    if not takes_fingerprints(asked, simulated=simulated):
        # No DP covers a fingerprint. As with class names, the operator is taken to know the size.
        level = max(asked.sites.levels) if data else 1
        return [SiteStatistics(1, data.side if data else None, level)]
    federation = connect()
    with federation.asking_ahead([(fingerprints(asked), None)]):
        federation.gather()
    return statistics_of(federation)


def statistics_of(federation: SiteFederation) -> list[SiteStatistics]:
    """Return what the fingerprints of the sites that have joined say."""
    members = federation.members()
    replies = federation.each(fingerprints(federation.config), members)
    found = []
    for site in members:
        own = replies.get(site.name, {}).get(FINGERPRINT.name) or EXPECTED
        images, side, has_gpu, gigaflops = (float(own[key]) for key in EXPECTED)
        found.append(
            SiteStatistics(
                round(images or site.count),
                round(side) or None,
                site.level,
                bool(has_gpu),
                gigaflops or None,
                statistics_in(own) if "volumes" in own else None,
                round(site.count),
                min(1.0, float(own.get("object_size", 0))) or None,
                tuple(values_in(own, federation.registry.classes).items()),
            )
        )
    return found


def expected_seconds(
    plan: Plan, sites: Sequence[SiteStatistics], *, simulated: bool
) -> float | None:
    """Return roughly how long the run will take. Simulated sites share this machine's cores."""
    cores = plan.config.workers or max(1, usable_cores() // plan.config.threads)
    total, at_once = 0.0 if simulated else SECONDS_OF_EXCHANGES, cores if simulated else len(sites)
    for config in filter(None, [plan.first, plan.config]):
        estimate = volume_seconds if config.input_spec.is_volume else site_seconds
        each = [seconds for site in sites if (seconds := estimate(config, site))]
        if not each:
            return None
        shares_cores = simulated and config.caches_features
        total += sum(each) / at_once if shares_cores else max(*each, sum(each) / at_once)
    return total


def made_ready(plan: Plan, sites: Sequence[SiteStatistics], *, simulated: bool) -> Plan:
    """Return the plan with its encoders fetched, and with time for deployed sites to encode."""

    def ready(config: Config) -> Config:
        slowest = max((site_seconds(config, site) or 0 for site in sites), default=0)
        is_usual = config.round.deadline == Config().round.deadline
        if (config.model.is_frozen or "refits" in config.methods) and is_usual and not simulated:
            deadline = max(config.round.deadline, round(DEADLINE_MARGIN * slowest))
            config = config.model_copy(
                update={"round": config.round.model_copy(update={"deadline": deadline})}
            )
        return with_encoder(config)

    return replace(plan, config=ready(plan.config), first=plan.first and ready(plan.first))


def plan_lines(choices: Mapping[str, Choice], seconds: float | None) -> Iterator[str]:
    """Yield the plan as the terminal shows it."""
    yield "The plan, which any override beats:"
    for key, choice in choices.items():
        yield f"  {key}={setting(choice['value'])}: {choice['reason']}"
    if seconds:
        or_less = ", or less where features are cached" * ("model.encoder" in choices)
        yield f"Expect about {duration(seconds)}{or_less}."


def store_plan(plan: Plan, asked: Config, folder: RunFolder) -> None:
    """Keep the plan, so that a resumed run follows it whichever sites are there by then."""
    configs = {"asked": asked, "first": plan.first, "config": plan.config}
    documents = {name: each and each.to_document() for name, each in configs.items()}
    write_json(folder.plan_file, {"format": FORMAT, "choices": plan.choices, **documents})


def stored_plan(folder: RunFolder, asked: Config) -> Plan:
    """Return the run's plan, with whatever `asked` has changed on resuming."""
    stored, now = folder.plan(), asked.to_document()
    before = dict(leaves(stored["asked"]))
    changes = [
        key for key, value in leaves(now) if key in MAY_CHANGE_ON_RESUME and value != before[key]
    ]

    def resumed(document: Notes) -> Config:
        for section, _, name in (key.partition(".") for key in changes):
            document[section] = (
                document[section] | {name: now[section][name]} if name else now[section]
            )
        return with_encoder(folder.config_from(document))

    return Plan(
        resumed(stored["config"]), stored["choices"], stored["first"] and resumed(stored["first"])
    )
