"""How training is going, in numbers and in words."""

from collections.abc import Sequence

from fedwild.config.schema import Config, Trait
from fedwild.documents import Notes
from fedwild.tasks.metric_names import headline_named
from fedwild.text import duration, percent
from strategies.sites.registry import SiteRecord

MOST_SITES_NAMED = 12
FEW_STEPS = 400


def round_text(line: Notes, rounds: int, headline: str, seconds_per_round: float) -> str:
    """Return the progress line of a finished round."""
    parts = [f"{len(line['contributed'])} of {len(line['invited'])} sites"]
    score = line.get("validation_before", {}).get(headline)
    if score is not None and line["round"] > 1:
        parts.append(f"validation {headline_named(headline).label} {percent(score)} going in")
    if left := rounds - line["round"]:
        parts.append(f"about {duration(left * seconds_per_round)} of training left")
    return f"Round {line['round']}/{rounds}: {', '.join(parts)}"


def sites_text(members: Sequence[SiteRecord], config: Config) -> str:
    """Return who takes part."""
    training = [site for site in members if not site.held_out]
    count = "noised count" if config.providers(Trait.NOISES_STATISTICS) else "images"
    named = [f"{site.name} ({count} {site.count:.0f}, level {site.level})" for site in training]
    text = f"Training at {len(training)} sites"
    text += f": {', '.join(named)}." if len(named) <= MOST_SITES_NAMED else "."
    if unseen := sorted({site.domain or site.name for site in members if site.held_out}):
        text += f" Held out: {', '.join(unseen)}."
    return text


def too_few_steps(members: Sequence[SiteRecord], config: Config) -> str | None:
    """Return advice if the sites are so small that the model will barely train."""
    batches = config.train.steps_in_epoch(max(site.count for site in members))
    steps = batches * config.train.epochs * config.rounds
    # Few steps are meant when they are capped, or when more would mean more DP noise.
    if steps >= FEW_STEPS or config.train.max_steps or config.providers(Trait.TRAINS_PRIVATELY):
        return None
    return (
        f"Even the largest site takes only {steps} training step{'s' * (steps != 1)} in all, "
        "so the model may learn little. For small sites, raise rounds or train.epochs, or lower "
        "train.batch_size."
    )
