"""What the run warned of, and how it was set up."""

from collections.abc import Iterator

from server_app.report.blocks import Block, Bullets, Name, Table, note
from server_app.report.record import Record
from server_app.report.wording import setting
from server_app.settings import shareable

FIRST = ("recipe", "methods", "model.name", "data.path", "data.holdout", "rounds", "seed")
MOST_LISTED = 8


def warnings(record: Record) -> Iterator[Block]:
    """Yield the run's warnings."""
    texts = record.summary["warnings"]
    if not texts:
        yield note("The run gave none.")
    elif len(texts) <= MOST_LISTED:
        yield Bullets(texts)
    else:
        yield Table(["Warning"], [(Name(text),) for text in texts], shown=MOST_LISTED)


def plan(record: Record) -> Iterator[Block]:
    """Yield what was chosen from the data, and why."""
    if choices := record.summary.get("plan"):
        values = shareable({key: each["value"] for key, each in choices.items()})
        rows = [
            (Name(key), Name(setting(value)), Name(choices[key]["reason"]))
            for key, value in values.items()
        ]
        yield Table(["Setting", "Choice", "Why"], rows, shown=len(rows))
        yield note("Any override that you give beats the plan.")


def blocks(record: Record) -> Iterator[Block]:
    """Yield every setting, the telling ones first."""
    first = {key: record.settings[key] for key in FIRST if key in record.settings}
    rows = [(Name(key), Name(setting(value))) for key, value in (first | record.settings).items()]
    yield Table(["Key", "Value"], rows, shown=len(first))
    yield note("Paths are cut to their last name. The run's config.yaml has them whole.")
