"""An appendix for authors: where this page has what TRIPOD+AI asks for (Collins et al., 2024)."""

from collections.abc import Iterator

from server_app.report.blocks import Block, Bullets, Name, Rows, Table, Text
from server_app.report.record import Record

SUPPLIED = (
    ("6a", "The number of centres", "Cases"),
    ("7", "How images were prepared and checked", "Plan, Data problems, Warnings"),
    ("9b", "What the model takes in", "Plan, Settings"),
    ("10", "How many images and cases there were", "Cases"),
    ("11", "Missing labels and unreadable files", "Warnings, and “fedwild inspect”"),
    ("12a", "How the data was divided", "Cases, Settings"),
    ("12c", "The kind of model, and how it was fitted and validated", "Plan, Settings"),
    ("12d, 23b", "Differences between centres", "Results, Who took part"),
    ("12e, 23a", "Performance, with intervals", "Results, and the sections after it"),
    ("12f, 24", "Recalibration and updating", "In brief, for a copy made by “fedwild adapt”"),
    ("12g, 22", "The model itself, and how to get predictions", "“fedwild export”"),
    ("13", "Class imbalance", "Plan, Settings"),
    ("14", "Results for groups of people", "Groups, if the run set report.by"),
    ("15", "What the model gives, and any threshold", "Operating point, Coverage"),
    ("16, 20c", "How training and evaluation data differ", "Cases, Shift between sites"),
    ("20a, 21", "The numbers of images and outcomes in each analysis", "Cases"),
    ("27a", "What happens to poor or unfamiliar inputs", "Unfamiliar images"),
)
FOR_AUTHORS = (
    "1, 2: the title and the abstract.",
    "3, 4: the clinical setting, the intended use and users, known inequalities, and the aims.",
    "5, 6: the sources of the data and their dates, the centres, who was eligible, and treatments.",
    "8, 9: how the outcome was defined and the images were taken, by whom, and with what blinding.",
    "10: why the study is large enough.",
    "12b, 14: why the images were handled so, and what was done about fairness.",
    "17: ethical approval and consent.",
    "18: funding, conflicts of interest, the protocol, registration, and access to data and code.",
    "19: how patients and the public were involved.",
    "20a, 20b: the flow of participants before they reached the data set, and who they were.",
    "25, 26: the interpretation, and the limitations.",
    "27b, 27c: what users must know and do, and the next steps.",
)


def blocks(record: Record) -> Iterator[Block]:
    """Yield the items that software can supply, and those that it cannot."""
    yield Text(
        "TRIPOD+AI is the checklist for reporting a clinical prediction model (Collins et al., "
        "BMJ 2024;385:e078378). A section that this page lacks was not measured in this run."
    )
    rows: Rows = [tuple(map(Name, row)) for row in SUPPLIED]
    yield Table(["Item", "Asks for", "See"], rows, shown=len(rows))
    yield Bullets(FOR_AUTHORS, title="What the authors must write")
