"""The run round by round: what the model learned, and whom it listened to."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from fedwild.text import counted, percent
from server_app.report.blocks import Block, Row, Text, note
from server_app.report.plot import OTHERS, UNSEEN, Axis, Plot, Point, Series, styles_by
from server_app.report.record import Record

Curves = Mapping[str, list[Point]]


def validation_curve(record: Record) -> list[Point]:
    """Return the validation score after each round. A round scores the model that it began with."""
    scores = {
        line["round"] - 1: line.get("validation_before", {}).get(record.headline)
        for line in record.lines
    }
    if not any(score is not None for score in scores.values()):
        return []
    scores[record.lines[-1]["round"]] = record.summary["validation"].get(record.headline)
    return [(number, score) for number, score in scores.items() if score is not None]


def learning(record: Record) -> Iterator[Block]:
    """Yield the validation curve, and each group's loss."""
    if not record.lines:
        yield from _no_rounds(record)
        return
    validation, losses = _validation_plot(record), _loss_plot(record)
    if plots := [plot for plot in (validation, losses) if plot]:
        yield Row(plots)
    notes = [
        "Validation images come from the training sites, and this run never trains on them. Test "
        "images are scored once, after the last round."
        if validation
        else "There is no validation curve: the sites sent no validation results while training."
    ]
    if losses:
        noised = " They are noised for privacy." if record.noise else ""
        notes.append(f"Losses are the shared model's; lower is better.{noised}")
    if record.summary["members"] > 1:
        notes.append("Until the last point, curves and weights are the ensemble's first member's.")
    yield note(" ".join(notes))


def _no_rounds(record: Record) -> Iterator[Block]:
    if record.summary["rounds"]:
        yield note("This run has no record of training rounds.")


def weights(record: Record) -> Iterator[Block]:
    """Yield each domain's and each site's share in the average, over the rounds."""
    by_site = _curves(record, "weights")
    if not by_site:
        yield from _no_rounds(record)
        return
    by_domain = _curves(record, "weights", record.domain_of)
    series = {"site": _series(record, by_site, "site")}
    if 1 < len(by_domain) < len(by_site):
        series = {"domain": _series(record, by_domain, "domain"), "site": _alike(record, by_site)}
    if "group_dro" in record.settings.get("methods", ()):
        yield Text(
            "Each round gives the sites' updates these weights. Group DRO is meant to move weight "
            f"to where the shared model does worst. {_heaviest(record, by_domain)}".strip()
        )
    else:
        yield Text("Each round gives the sites' updates these weights. Group DRO was off.")
    yield Row([_weight_plot(record, each, noun) for noun, each in series.items()])


def _validation_plot(record: Record) -> Plot | None:
    if not (curve := validation_curve(record)):
        return None
    last, series = record.lines[-1]["round"], [Series("Validation, training sites", curve)]
    if worst := record.worst(seen=False):
        name, result = worst
        spans = [(last, result.low, result.high)]
        series.append(
            Series(f"Test, {name} (unseen)", [(last, result.value)], UNSEEN, "dots", spans)
        )
    return Plot(record.metric.title, Axis.of_rounds(last), Axis.of_shares(), series)


def _loss_plot(record: Record) -> Plot | None:
    losses = {
        group: [(number - 1, loss) for number, loss in points]  # Measured as the round began.
        for group, points in _curves(record, "group_losses").items()
    }
    if not (series := _series(record, losses, "group")):
        return None
    return Plot("Training loss by group", _rounds(record), Axis.around(0, _top(series)), series)


def _weight_plot(record: Record, series: list[Series], noun: str) -> Plot:
    scale = Axis.of_shares(min(1, 1.1 * _top(series)))
    return Plot(f"Weight by {noun}", _rounds(record), scale, series)


def _heaviest(record: Record, by_domain: Curves) -> str:
    """Say which domain ended furthest above its share of the images."""
    last = next(line for line in reversed(record.lines) if line.get("weights"))
    sites, images = record.summary["sites"], defaultdict[str, float](float)
    for site in last["weights"].keys() & sites.keys():
        images[record.domain_of(site)] += sites[site]["train_images"]
    if len(images) < 2 or not (total := sum(images.values())):
        return ""
    name = max(sorted(images), key=lambda name: by_domain[name][-1][1] - images[name] / total)
    return (
        f"In the last round, {name} had {percent(by_domain[name][-1][1])} of the weight with "
        f"{percent(images[name] / total)} of the images."
    )


def _curves(record: Record, key: str, group_of: Callable[[str], str] = str) -> Curves:
    sums: dict[str, dict[float, float]] = defaultdict(lambda: defaultdict(float))
    for line in record.lines:
        for name, value in line.get(key, {}).items():
            sums[group_of(name)][line["round"]] += value
    return {name: list(values.items()) for name, values in sorted(sums.items())}


def _series(record: Record, curves: Curves, noun: str) -> list[Series]:
    styles = record.domain_styles()
    if curves.keys() - styles.keys():
        styles = styles_by({name: points[-1][1] for name, points in curves.items()})
    rest = counted(sum(styles[name] == OTHERS for name in curves), f"other {noun}")
    return [
        Series(rest if styles[name] == OTHERS else name, points, styles[name])
        for name, points in curves.items()
    ]


def _alike(record: Record, by_site: Curves) -> list[Series]:
    """Draw each site as its domain is drawn."""
    styles = record.domain_styles()
    homes = {name: record.domain_of(name) for name in by_site}
    return [
        Series("other sites" if style == OTHERS else f"{home} sites", by_site[name], style)
        for name, home in homes.items()
        for style in [styles.get(home, OTHERS)]
    ]


def _rounds(record: Record) -> Axis:
    return Axis.of_rounds(record.lines[-1]["round"])


def _top(series: list[Series]) -> float:
    return max(value for each in series for _, value in each.points)
