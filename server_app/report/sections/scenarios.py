"""Personal or adapted models beside the shared one, and what a continual run's stages forgot."""

from collections.abc import Iterator

from fedwild.text import percent
from server_app.report.blocks import Block, Name, Rows, Table, Text, note
from server_app.report.record import Record
from server_app.report.wording import listed
from server_app.scenarios import scenario_remarks


def blocks(record: Record) -> Iterator[Block]:
    """Yield what the run's scenario adds, if it has one."""
    yield from map(Text, scenario_remarks(record.summary))
    headline = record.summary["headline"]
    rows: Rows = [
        (Name(name), *(percent(site[key].get(headline)) for key in ("shared_metrics", "metrics")))
        for name, site in record.scorers().items()
        if "shared_metrics" in site
    ]
    if rows:
        yield Table(["Site", "Shared model", "As the site uses it"], rows, record.metric.title)
    if found := record.summary.get("continual"):
        stages = range(1, len(found["stages"]) + 1)
        rows = [
            (
                Name(f"Stage {stage}", listed(classes)),
                *(percent(row[stage - 1]) for row in found["accuracy"]),
            )
            for stage, classes in zip(stages, found["stages"], strict=True)
            if classes
        ]
        yield Table(["Classes of", *(f"After {stage}" for stage in stages)], rows, "Test accuracy")
        yield note("After each stage, the model chooses among all classes that have arrived.")
