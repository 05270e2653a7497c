"""A page that sets runs side by side. The first is the one that the others are measured against."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, cycle
from statistics import fmean

from fedwild.runs.folder import RULES_OF_0_1_0
from fedwild.runs.summary import Score, stated_delta
from fedwild.text import percent
from fedwild.trust.estimates import Estimate, difference
from server_app.report.blocks import (
    Block,
    Bullets,
    Name,
    Row,
    Rows,
    Section,
    Share,
    Table,
    Text,
    note,
)
from server_app.report.cautions import cautions
from server_app.report.page import COMPARISON, render
from server_app.report.plot import STYLES, Axis, Plot, Series
from server_app.report.record import Record
from server_app.report.sections.metrics import side_by_side
from server_app.report.sections.training import validation_curve
from server_app.report.wording import (
    REVIEW,
    for_review,
    listed,
    memory,
    points,
    role,
    seconds,
    setting,
    size,
)

DECIDE_TEST_IMAGES = ("task", "data.path", "data.name", "data.test_share")
DECIDE_THE_HEADLINE = ("pose.tolerance", "multitask.targets")


def mismatches(runs: Sequence[Record]) -> list[str]:
    """Return a sentence for each run that was not scored as the first was."""
    first, *others = runs
    return [
        f"{run.name} differs from {first.name} in {'; '.join(found)}."
        for run in others
        if (found := list(_differences(first, run)))
    ]


def _differences(first: Record, second: Record) -> Iterator[str]:
    yield from (
        key for key in DECIDE_TEST_IMAGES if first.config.get(key) != second.config.get(key)
    )
    stored = RULES_OF_0_1_0["split_rule"]
    if len({run.config.get("data.split_rule", stored) for run in (first, second)}) > 1:
        yield "data.split_rule"
    if first.task == second.task:
        yield from (
            key for key in DECIDE_THE_HEADLINE if first.config.get(key) != second.config.get(key)
        )
    if set(first.summary["classes"]) != set(second.summary["classes"]):
        yield "its classes"
    ours, theirs = first.summary["domains"], second.summary["domains"]
    if alone := sorted(ours.keys() ^ theirs.keys()):
        yield f"its domains ({listed(alone)})"
    shared = sorted(ours.keys() & theirs.keys())
    if swapped := [name for name in shared if ours[name]["seen"] != theirs[name]["seen"]]:
        yield f"what was held out ({listed(swapped)})"
    exact = [] if first.noise or second.noise else [name for name in shared if name not in swapped]
    if changed := [
        name for name in exact if not _same_counts(ours[name], theirs[name], first.has_labels)
    ]:
        yield f"the number of test images ({listed(changed)})"


def _same_counts(first: Score, second: Score, has_labels: bool) -> bool:
    # Without labels a class's n counts pixels or the like, which vary with the image size.
    ours, theirs = first.get("by_class", {}) if has_labels else {}, second.get("by_class", {})
    return bool(first["n"] == second["n"]) and all(
        ours[label]["n"] == theirs[label]["n"] for label in ours.keys() & theirs.keys()
    )


Runs = Sequence[Record]
RESULTS = ("Worst unseen domain", "Worst training domain", "All training domains")
TRUST_METRICS = {
    "needs_review": REVIEW,
    "coverage": "Coverage",
    "set_size": "Mean set size",
    "flagged": "Flagged as unfamiliar",
    "ece": "ECE, mean over domains",
}


def comparison_page(runs: Runs) -> str:
    """Return the page."""
    sections = [
        Section("verdict", "Verdict", list(_verdict(runs))),
        Section("settings", "What differs", list(_settings(runs))),
        Section("domains", "Domains", [_domain_table(runs)]),
        Section("metrics", "Metrics", list(side_by_side(runs))),
        Section("learning", "Learning", list(_learning(runs))),
        Section("trust", "Trust and privacy", list(_trust(runs))),
        Section("cost", "Cost", list(_cost(runs))),
    ]
    names = [run.name for run in runs]
    title = f"{listed(names[1:], 3)} against {names[0]}"
    return render(
        COMPARISON, title, [f"{len(runs)} runs"], [each for each in sections if each.blocks]
    )


def results(run: Record) -> list[tuple[str, Estimate] | None]:
    """Return the figures of `RESULTS`, each with the domain that it is from."""
    pooled = run.result(run.domains(seen=True))
    return [run.worst(seen=False), run.worst(seen=True), ("", pooled) if pooled else None]


def reviews(run: Record) -> list[float | None]:
    """Return the share that needs review behind each of `results`."""
    domains = [[each[0]] if (each := run.worst(seen=seen)) else [] for seen in (False, True)]
    return [*map(run.review, domains), run.review(run.domains(seen=True))]


def differing_settings(runs: Runs) -> list[str]:
    """Return the keys whose values differ. A method's options count among the runs that use it."""
    keys = dict.fromkeys(key for run in runs for key in run.config)
    return [
        key for key in keys if len({repr(run.config[key]) for run in runs if key in run.config}) > 1
    ]


def _verdict(runs: Runs) -> Iterator[Block]:
    first, *others = runs
    if unlike := mismatches(runs):
        yield Bullets(unlike, "caution", "These runs may not have been scored on the same data")
    for run in others:
        yield Text(_against(run, first), "lead" if len(others) < 3 else "plain")
    rows: Rows = [
        (
            Name(run.name, _about(run)),
            *(
                Share(each[1], index == 0, about=_joined(each[0], review)) if each else Share(None)
                for index, (each, review) in enumerate(zip(results(run), reviews(run), strict=True))
            ),
        )
        for run in runs
    ]
    yield Table(["Run", *RESULTS], rows)
    luck = (
        "Ranges are 95% intervals for the luck of which images were tested. They leave out the "
        "luck of training, which is often larger"
        if any(run.has_labels for run in runs)
        else "These figures have no intervals, and a small gap may be luck in testing or training"
    )
    yield note(
        f"{luck}: to choose between methods, use “fedwild holdout” with several seeds. A run that "
        "is picked for its result on an unseen domain has been tuned to that domain."
    )
    if limits := _cautions(runs):
        yield Bullets(limits, "caution", "Before you rely on this")


def _joined(about: str, review: float | None) -> str:
    return ", ".join(filter(None, [about, for_review(review)]))


def _about(run: Record) -> str:
    return f"recipe {run.summary['recipe']}" + ("" if run.has_labels else f", {run.metric.label}")


def _against(run: Record, first: Record) -> str:
    if mismatches([first, run]):
        return f"{run.name} cannot be ranked against {first.name}."
    unseen = list(first.domains(seen=False))
    domains = unseen or list(first.domains(seen=True))
    where = f"On {listed(unseen)}, unseen," if unseen else "On the training domains,"
    ours, theirs = run.result(domains), first.result(domains)
    if not (ours and theirs):
        return f"{where} {run.name} and {first.name} do not both have a result."
    gap, low, high = difference(ours, theirs)
    text = (
        f"{where} {run.name} scored {percent(ours.value)} and {first.name} {percent(theirs.value)}"
    )
    if not ours.interval:
        return f"{text} in {run.metric.label}."
    reach = f"95% interval: {100 * low:+.1f} to {100 * high:+.1f} points".replace("-", "−")
    if low <= 0 <= high:
        return f"{text}. The test images cannot tell them apart ({reach})."
    return f"{text}. So {run.name} is {points(gap)} {'ahead' if gap > 0 else 'behind'} ({reach})."


def _cautions(runs: Runs) -> list[str]:
    affected: dict[str, list[str]] = {}
    for run in runs:
        for text in cautions(run):
            affected.setdefault(text, []).append(run.name)
    return [
        f"{'Every run' if len(names) == len(runs) else listed(names)}: {text}"
        for text, names in affected.items()
    ]


def _settings(runs: Runs) -> Iterator[Block]:
    shown = [run.settings for run in runs]
    rows: Rows = [
        (Name(key), *(Name(setting(each[key]) if key in each else "–") for each in shown))
        for key in differing_settings(runs)
    ]
    if rows:
        yield Table(["Setting", *(run.name for run in runs)], rows, shown=20)
    else:
        yield note("The runs have the same settings.")


def _domain_table(runs: Runs) -> Table:
    def cell(run: Record, name: str) -> Share:
        if (score := run.summary["domains"].get(name)) is None:
            return Share(None)
        about = _joined(run.support(score), run.review([name]))
        return Share(run.result([name]), not score["seen"], about=about)

    roles: dict[str, set[bool]] = {}
    for run in runs:
        for name, score in run.summary["domains"].items():
            roles.setdefault(name, set()).add(score["seen"])
    rows: Rows = [
        (
            Name(name, " or ".join(map(role, sorted(roles[name])))),
            *(cell(run, name) for run in runs),
        )
        for name in sorted(roles, key=lambda name: (min(roles[name]), name))
    ]
    return Table(["Domain", *(run.name for run in runs)], rows)


def _learning(runs: Runs) -> Iterator[Block]:
    by_round, by_traffic = [], []
    for run, style in zip(runs, cycle(STYLES)):
        if curve := validation_curve(run):
            by_round.append(Series(run.name, curve, style))
            spent = _megabytes_by_round(run)
            by_traffic.append(Series(run.name, [(spent[x], y) for x, y in curve], style))
    if by_round:
        labels = " or ".join(dict.fromkeys(run.metric.label for run in runs))
        title, shares = f"Validation {labels}", Axis.of_shares()
        plots = [Plot(f"{title} by round", Axis.of_rounds(int(_end(by_round))), shares, by_round)]
        traffic = Axis.around(0, _end(by_traffic), title="MB that the rounds moved, both ways")
        plots.append(Plot(f"{title} by traffic", traffic, shares, by_traffic))
        yield Row(plots)
    if without := [run.name for run in runs if not validation_curve(run)]:
        yield note(f"There is no validation curve for {listed(without)}.")


def _megabytes_by_round(run: Record) -> dict[float, float]:
    moved = ((line["usage"]["bytes_up"] + line["usage"]["bytes_down"]) / 1e6 for line in run.lines)
    return dict(enumerate(accumulate(moved, initial=0.0)))


def _end(series: Sequence[Series]) -> float:
    return max(each.points[-1][0] for each in series)


def _trust(runs: Runs) -> Iterator[Block]:
    def mean(run: Record, metric: str, seen: bool) -> str:
        scores = run.domains(seen=seen).values()
        known = [each for each in scores if each["n"] and each["metrics"].get(metric) is not None]
        if not known:
            return percent(None)
        value = fmean(
            [each["metrics"][metric] or 0 for each in known], [each["n"] for each in known]
        )
        return f"{value:.2f}" if metric == "set_size" else percent(value)

    rows: Rows = [
        (Name(f"{title}: {role(seen)}"), *(mean(run, metric, seen) for run in runs))
        for metric, title in TRUST_METRICS.items()
        for seen in (False, True)
    ]
    rows = [row for row in rows if set(row[1:]) != {percent(None)}]
    spent = (
        max((site["epsilon"], stated_delta(run.summary, site)) for site in sites.values())
        for run in runs
        for sites in [run.summary["sites"]]
    )
    covers = ("weights" in run.summary["privacy"]["covered_by_dp"] for run in runs)
    rows.append(
        (Name("Highest ε of a site"), *(f"{e:.2f} at δ = {d:g}" if e else "none" for e, d in spent))
    )
    rows.append((Name("ε covers the model"), *("yes" if each else "no" for each in covers)))
    yield Table(["Measure", *(run.name for run in runs)], rows)
    yield note("Each run's own report explains these, and says what its ε leaves out.")


def _cost(runs: Runs) -> Iterator[Block]:
    measures = (
        ("Wall time", "seconds", seconds),
        ("CPU time, server process", "cpu_seconds", seconds),
        ("CPU time, sites' training", "site_cpu_seconds", seconds),
        ("Traffic from sites", "bytes_up", size),
        ("Traffic to sites", "bytes_down", size),
        ("Peak memory, server process", "peak_memory_mb", memory),
    )
    rows: Rows = [
        (Name(title), *(wording(run.summary["usage"].get(key)) for run in runs))
        for title, key, wording in measures
    ]
    sizes = [[site["parameters"] for site in run.summary["sites"].values()] for run in runs]
    rows.append((Name("Largest site's parameters"), *(f"{max(each):,}" for each in sizes)))
    rows.append((Name("Smallest site's parameters"), *(f"{min(each):,}" for each in sizes)))
    yield Table(["Measure", *(run.name for run in runs)], rows)
    yield note("Times compare only between runs on one kind of machine, with the same engine.")
