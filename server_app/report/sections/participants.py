"""Who trained, who only scored, and who was missing."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fedwild.runs.summary import stated_delta
from fedwild.text import counted, percent
from server_app.report.blocks import Block, Name, Rows, Share, Table, Text, note
from server_app.report.plot import STYLES, Axis, Plot, Series
from server_app.report.record import Record
from server_app.report.wording import REVIEW, listed


def blocks(record: Record) -> Iterator[Block]:
    """Yield every site's part and result, and each absence with its reason."""
    sites, absences = record.summary["sites"], _absences(record)
    full = all(len(line["contributed"]) == len(sites) for line in record.lines)
    idle = [name for name, site in sites.items() if record.lines and not site["rounds_joined"]]
    count = counted(len(sites) - len(idle), "site")
    text = f"{count} {'trained' if record.lines else 'took part'}"
    text += ", and each contributed to every round." if full and record.lines else "."
    if images := record.summary.get("head_images"):
        text += f" The head was solved from {counted(images, 'image')}, none of them for testing."
    if idle:
        text += f" Enrolled, but in no round: {listed(idle)}."
    if held_out := list(record.summary["held_out_sites"]):
        text += f" Held out, only to score the finished model: {listed(held_out)}."
    yield Text(text)
    yield _site_table(record)
    doubt = "sites whose intervals overlap" if record.has_labels else "sites with few test images"
    yield note(
        f"The lowest result comes first, but {doubt} cannot be ranked."
        + " Weight is the site's share in its last round." * bool(record.summary["rounds"])
        + (" Counts of images and results are noised." if record.noise else "")
    )
    if not full:
        yield _attendance(record)
    if absences:
        yield Table(["Site", "Why", "Rounds missed"], absences, "Absences")
    if lost := [str(line["round"]) for line in record.lines if line.get("lost")]:
        yield Text(f"Rounds that were lost, and left the model unchanged: {listed(lost, 12)}.")


def _site_table(record: Record) -> Table:
    sites = record.scorers()
    results = {name: record.site_result(site) for name, site in sites.items()}

    def unseen_then_worst(name: str) -> tuple[bool, float]:
        return record.trained(name), result.value if (result := results[name]) else -1

    columns = (
        ["Training images", "Rounds", "Weight"] if record.summary["rounds"] else ["Train split"]
    )
    rows: Rows = []
    for name in sorted(sites, key=unseen_then_worst):
        site = sites[name]
        part, figures = "held out", ["–"] * 3
        if trained := record.summary["sites"].get(name):
            part = f"level {trained['level']}"
            figures = [
                f"{trained['train_images']:,}",
                str(trained["rounds_joined"]),
                percent(trained["weight"]),
            ]
        figures, spent = figures[: len(columns)], site["epsilon"]
        figures.append(
            f"{spent:.2f} at δ = {stated_delta(record.summary, site):g}" if spent else "–"
        )
        about = Name(name, ", ".join(filter(None, [_other_name(name, site["domain"]), part])))
        share = Share(results[name], not trained, about=record.support(site))
        rows.append((about, share, percent(site["metrics"].get("needs_review")), *figures))
    header = ["Site", f"Test {record.metric.label}", REVIEW]
    return Table([*header, *columns, "ε"], rows)


def _other_name(site: str, domain: str | None) -> str | None:
    return None if domain and site.startswith(domain) else domain


def _attendance(record: Record) -> Plot:
    series = [
        Series(key.capitalize(), [(line["round"], len(line[key])) for line in record.lines], style)
        for key, style in zip(("contributed", "invited"), STYLES, strict=False)
    ]
    scale = Axis.exactly(0, len(record.summary["sites"]), "", least_step=1)
    return Plot("Sites in each round", Axis.of_rounds(record.lines[-1]["round"]), scale, series)


def _absences(record: Record) -> list[tuple[Name, Name, str]]:
    reasons = defaultdict[str, Counter[str]](Counter)
    for line in record.lines:
        for site, reason in line.get("absent", {}).items():
            reasons[site][reason] += 1
    for site, reason in record.summary["absent"].items():
        reasons[site][reason] += 0
    return [
        (Name(site), Name(_commonest(counts)), str(counts.total()))
        for site, counts in sorted(reasons.items(), key=lambda item: -item[1].total())
    ]


def _commonest(reasons: Counter[str]) -> str:
    others = f" (and {counted(len(reasons) - 1, 'other reason')})" if len(reasons) > 1 else ""
    return reasons.most_common(1)[0][0] + others
