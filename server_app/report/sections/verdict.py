"""How the model does where it was not trained, and where it does worst."""

from collections.abc import Iterator

from fedwild.runs.summary import balanced_of
from fedwild.tasks.metric_names import metric_named
from fedwild.text import counted, percent
from fedwild.trust.estimates import Estimate, difference
from server_app.report.blocks import Block, Bullets, Name, Row, Rows, Share, Table, Text, Tile, note
from server_app.report.cautions import cautions
from server_app.report.quality import Quality, paragraphs, qualities
from server_app.report.record import Record
from server_app.report.wording import REVIEW, for_review, interval, points, role, with_interval

DOMAIN_NOTE = "A domain is one source of images, such as a hospital, a scanner or a camera."
BALANCED_NOTE = (
    "Balanced accuracy is the share of a class's images that the model finds, averaged over the "
    "classes that have test images. Always giving the commonest answer does not raise it."
)
INTERVAL_NOTE = (
    "Ranges are 95% intervals for the luck of which images were tested. {patients} They do not "
    "show how another training run, or another new domain, would differ."
)
BY_PATIENT = "They allow for several images of one patient, where the data says whose they are."
BY_IMAGE = (
    "They take images to be independent, so they are too narrow if many come from one patient or "
    "scene."
)


def blocks(record: Record) -> Iterator[Block]:
    """Yield the verdict in words, in a few large figures, and by domain."""
    summary, limits = record.summary, cautions(record)
    yield from map(Text, paragraphs(summary))
    balanced = [each for each in qualities(summary) if each.balanced.estimate]
    if balanced:
        yield from (Row(list(_quality_tiles(each))) for each in balanced)
    else:
        yield Text(in_words(record), "lead")
        yield Row(list(_tiles(record)))
    if limits:
        yield Bullets(limits, "caution", "Before you rely on this")
    if balanced and record.has_labels:
        yield Text(f"Plain accuracy counts every image alike. {in_words(record)}")
    yield (table := _domain_table(record))
    yield note(" ".join(_small_print(record, REVIEW in table.header)))


def in_words(record: Record) -> str:
    """Return the verdict in a few sentences."""
    sentences = [*_on_unseen(record), *_on_review(record), *_on_weakest(record)]
    return " ".join(sentences)


def _small_print(record: Record, reviews: bool) -> Iterator[str]:
    if (example := record.task_options.example_noun) != "image":
        yield f"On this page, an image is a {example}."
    yield DOMAIN_NOTE
    if record.has_labels:
        yield BALANCED_NOTE
    if record.has_labels or "against_guessing" in record.summary["all_seen"]:
        knows_patients = record.summary["all_seen"].keys() & {"design_effect", "values"}
        yield INTERVAL_NOTE.format(patients=BY_PATIENT if knows_patients else BY_IMAGE)
    else:
        yield (
            f"{record.metric.title} is not a count of right and wrong images, so it has no "
            "interval here. Other test images or another training run would move it; "
            "“fedwild holdout” with several seeds measures the latter."
        )
    if reviews:
        unsure = ", or cannot settle on one class" if record.has_labels else ""
        yield (
            f"An image needs review if the model finds it unfamiliar{unsure}. "
            "Every result counts those images too."
        )


def _on_unseen(record: Record) -> Iterator[str]:
    seen, worst = record.result(record.domains(seen=True)), record.worst(seen=False)
    if worst is None:
        if not record.summary.get("new_site"):
            yield "This run does not show how the model does at a site that it has never seen."
        if seen:
            yield f"Where it was trained, it {_scored(record, seen)}."
        return
    (name, result), count = worst, len(record.scored(seen=False))
    which = "a domain" if count == 1 else f"the worst of {count} domains"
    yield f"On {name}, {which} that it never trained on, the model {_scored(record, result)}."
    if seen:
        yield _against(result, seen)


def _on_review(record: Record) -> Iterator[str]:
    places = {"where it was trained": record.review(record.domains(seen=True))}
    if worst := record.worst(seen=False):
        places = {f"on {worst[0]}": record.review([worst[0]])} | places
    parts = [f"{percent(share)} {where}" for where, share in places.items() if share is not None]
    if parts:
        yield f"The share of images that need a person's review is {', and '.join(parts)}."


def _against(unseen: Estimate, seen: Estimate) -> str:
    gap, low, high = difference(unseen, seen)
    there = f"its {percent(seen.value)} where it was trained"
    if not unseen.interval and points(gap) == points(0):
        return f"That equals {there}."
    if low <= 0 <= high:
        return f"The test images cannot tell that apart from {there}."
    return f"That is {points(gap)} {'below' if gap < 0 else 'above'} {there}."


def _on_weakest(record: Record) -> Iterator[str]:
    worst, count = record.worst(seen=True), len(record.scored(seen=True))
    if worst and count > 1:
        name, result = worst
        among = f"{count} training domains{_with_a_result(record)}"
        yield f"Of the {among}, {name} scored lowest: {with_interval(result)}."


def _with_a_result(record: Record) -> str:
    return " with a result" * (len(record.scored(seen=True)) < len(record.domains(seen=True)))


def _scored(record: Record, result: Estimate) -> str:
    images = ("about " if record.noise else "") + counted(result.n, "test image")
    if result.interval is None:
        return f"scored {percent(result.value)} ({record.metric.label}) on {images}"
    return f"got {percent(result.value)} of {images} right (95% interval: {interval(result)})"


def _quality_tiles(quality: Quality) -> Iterator[Tile]:
    (estimate, guessing, _), unseen = quality.balanced, not quality.seen
    if estimate:
        details = [interval(estimate), f"Guessing: {percent(guessing)}"]
        label = f"{metric_named(quality.metric).title}, {role(quality.seen)}"
        yield Tile(label, percent(estimate.value), list(filter(None, details)), unseen)
    noun = "class" if quality.metric == "balanced_accuracy" else "finding"
    for kind, weakest in ((noun, quality.weakest_class), ("site", quality.weakest_site)):
        if weakest:
            name, rate = weakest
            details = list(filter(None, [interval(rate), counted(rate.n, "test image")]))
            yield Tile(f"Weakest {kind}: {name}", percent(rate.value), details, unseen)
    if (review := quality.score["metrics"].get("needs_review")) is not None:
        yield Tile(REVIEW, percent(review), [counted(quality.score["n"], "test image")], unseen)


def _tiles(record: Record) -> Iterator[Tile]:
    unseen, seen = record.scored(seen=False), record.scored(seen=True)
    if worst := record.worst(seen=False):
        label = "Unseen domain" if len(unseen) == 1 else "Worst unseen domain"
        yield _tile(record, f"{label}: {worst[0]}", worst[1], [worst[0]], unseen=True)
    else:
        yield Tile("Unseen domain", "Not tested", unseen=True)
    if len(seen) > 1 and (worst := record.worst(seen=True)):
        yield _tile(record, f"Worst training domain: {worst[0]}", worst[1], [worst[0]])
    if seen and (pooled := record.result(record.domains(seen=True))):
        together = f"All training domains{_with_a_result(record)}"
        yield _tile(record, together if seen[1:] else f"Training domain: {seen[0]}", pooled, seen)


def _tile(
    record: Record, label: str, result: Estimate, domains: list[str], unseen: bool = False
) -> Tile:
    support = counted(result.n, "test image") + (", noised" if record.noise else "")
    details = [interval(result) or record.metric.title, support, for_review(record.review(domains))]
    return Tile(label, percent(result.value), list(filter(None, details)), unseen)


def _domain_table(record: Record) -> Table:
    domains = record.summary["domains"]
    results = {name: record.result([name]) for name in domains}

    def unseen_then_worst(name: str) -> tuple[bool, float]:
        return domains[name]["seen"], result.value if (result := results[name]) else -1

    def figures(name: str) -> list[Estimate | None]:
        balanced = [balanced_of(domains[name]).estimate] if record.has_labels else []
        return [*balanced, results[name]]

    rows: Rows = [
        (
            Name(name, role(domains[name]["seen"])),
            *(Share(each, not domains[name]["seen"]) for each in figures(name)),
            f"{domains[name]['n']:,}",
            percent(domains[name]["metrics"].get("needs_review")),
        )
        for name in sorted(domains, key=unseen_then_worst)
    ]
    noised = " (noised)" if record.noise else ""
    titles = ["Balanced accuracy"] * record.has_labels + [record.metric.title, "Test images"]
    header = ["Domain", *(title + noised for title in titles)]
    if any(row[-1] != percent(None) for row in rows):
        return Table([*header, REVIEW], rows)
    return Table(header, [row[:-1] for row in rows])
