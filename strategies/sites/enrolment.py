"""Takes sites into a run: their counts, and the one class list."""

from collections.abc import Callable, Mapping, Sequence

from pydantic import TypeAdapter, ValidationError

from fedwild.config.schema import Config, Trait
from fedwild.data.classes import class_key, merge_classes
from fedwild.messages.protocol import Name, Profile
from fedwild.messages.wire import (
    BadPayload,
    Payload,
    scalars,
    screen_reply,
    unpack_json,
)
from strategies.contracts import Query
from strategies.sites.exchange import SiteExchange, SiteRecord, SiteRegistry

MOST_IMAGES = 1e9
CLASS_NAMES = TypeAdapter(list[Name])


def enrol(
    arrivals: Sequence[tuple[Profile, int]],
    registry: SiteRegistry,
    config: Config,
    open_exchange: Callable[[Mapping[str, SiteRecord]], SiteExchange],
    warn: Callable[[str], None],
) -> SiteExchange:
    """Add newcomers to the registry, refit those that are back, and return the exchange's record.

    The first sites to join settle the class list, unless the config has.
    """
    newcomers = {
        profile.name: SiteRecord(profile.name, 0, profile.domain, held_out=profile.held_out)
        for profile, _ in arrivals
        if profile.name not in registry.members
    }
    exchange = open_exchange(newcomers)
    class_names, has_classes = {}, config.task_options.has_classes()
    withholding: list[str] = []
    trainers = [newcomers[name] for name in sorted(newcomers) if not newcomers[name].held_out]
    for site, reply in exchange.ask(Query("enrol"), trainers):
        try:
            site.count = _count(reply, config)
            class_names[site.name] = registry.classes or (
                _class_names(reply) if has_classes else []
            )
        except BadPayload as fault:
            exchange.reject(site, str(fault))
        else:
            withholding += [site.name] * _withholds_classes(reply)
    registry.members |= {
        name: each for name, each in newcomers.items() if name not in exchange.failures
    }
    if class_names and not registry.classes:
        registry.classes[:] = _with_inherited(merge_classes(class_names), registry.inherited)
    if withholding:
        warn(
            f"{', '.join(withholding)} kept back the names of classes with too few images. Such a "
            "class is learnt only if another site names it, or the run does: classes=[a,b]."
        )
    for profile, size in arrivals:
        if member := registry.members.get(profile.name):
            member.bytes_up, member.exchanges = member.bytes_up + size, member.exchanges + 1
            member.fit_to(profile, config)
    return exchange


def _with_inherited(found: list[str], inherited: list[str]) -> list[str]:
    """A parent's classes keep their spelling and their places."""
    known = set(map(class_key, inherited))
    return [*inherited, *(name for name in found if class_key(name) not in known)]


def _count(reply: Payload, config: Config) -> float:
    count = screen_reply(reply, {"count": scalars(images=0)}, config.channels())["count"]["images"]
    if config.providers(Trait.NOISES_STATISTICS):
        count = count.clamp_min(1)
    if not 1 <= count <= MOST_IMAGES:
        raise BadPayload(f"it declares {float(count):g} training images of the run's classes")
    return float(count)


def _class_names(reply: Payload) -> list[str]:
    if "classes" not in reply:
        raise BadPayload("it does not say its class names. Give them in the config: classes=[a,b]")
    try:
        return CLASS_NAMES.validate_python(unpack_json(reply["classes"]))
    except ValidationError:
        raise BadPayload("its class names are not a list of names") from None


def _withholds_classes(reply: Payload) -> bool:
    return "withheld" in (channel := reply.get("classes", {})) and bool(channel["withheld"].any())
