"""The first screen: the verdict and five answers. Then each site's cases."""

from collections.abc import Iterator

from fedwild.runs.summary import better_than_guessing
from fedwild.tasks.metric_names import metric_named
from server_app.report.answers import answers
from server_app.report.blocks import Block, Name, Questions, Rows, Table, Text, note
from server_app.report.cautions import first_cautions
from server_app.report.quality import guessing_verdict, qualities, score_sentence
from server_app.report.record import Record
from server_app.report.wording import role

MOST_CLASSES_ACROSS = 14


def blocks(record: Record) -> Iterator[Block]:
    """Yield what a reader who goes no further must know."""
    summary = record.summary
    yield from (Text(text, "caution") for text in first_cautions(record))
    if verdict := guessing_verdict(summary):
        yield Text(verdict, "lead" if better_than_guessing(summary) else "caution")
    yield from (Text(score_sentence(summary, each)) for each in qualities(summary)[:1])
    yield Questions(answers(record))


def cases(record: Record) -> Iterator[Block]:
    """Yield how many images and patients each site has, and of which classes."""
    sites, summary = record.scorers(), record.summary
    has_counts = any(
        "negatives" in row for s in sites.values() for row in s.get("by_class", {}).values()
    )
    classes = (
        summary["classes"] if has_counts and len(summary["classes"]) <= MOST_CLASSES_ACROSS else []
    )
    rows: Rows = []
    for name, site in sites.items():
        trained, values = summary["sites"].get(name), site.get("values", {})
        counts = {
            "All images": site.get("data_problems", {}).get("images"),
            "Training split": trained and trained["train_images"],
            "Test images": site["n"],
            "Test patients": site.get("by_patient", {}).get("n"),
        }
        cells = {title: "–" if n is None else f"{n:,}" for title, n in counts.items()}
        if any("values" in each for each in sites.values()):
            titles = {"mean": "Mean value", "deviation": "Standard deviation"}
            cells |= {title: metric_named("mae").text(values.get(k)) for k, title in titles.items()}
        own = (site.get("by_class", {}).get(label) for label in classes)
        by_class = (f"{row['n']:,}" if row else "–" for row in own)
        rows.append((Name(name, role(record.trained(name))), *cells.values(), *by_class))
    header = ["Site", *cells, *classes]
    shown = [at for at in range(len(header)) if any(row[at] != "–" for row in rows)]
    yield Table([header[at] for at in shown], [[row[at] for at in shown] for row in rows])
    text = "Every result on this page is from the test images, which no part of the model has seen."
    text += " The counts by name are of test images." * bool(classes)
    text += " Patients are counted where a site's data gives some of them several images." * (
        "Test patients" in [header[at] for at in shown]
    )
    yield note(text + " The counts are noised." * bool(record.noise))
