"""A few test images of each domain, with the truth beside the model's prediction."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from fedwild.tasks.drawing import draw
from fedwild.text import counted
from server_app.report.blocks import Block, Gallery, Legend, Text, note
from server_app.report.record import Record
from server_app.report.wording import listed, role
from server_app.samples_file import load_samples

MOST_CLASSES_IN_LEGEND = 40


def blocks(record: Record) -> Iterator[Block]:
    """Yield the pictures and where they come from, or why there are none."""
    if (about := record.summary.get("samples")) is None:
        return
    if record.samples_file is None:
        yield note(_why_none(record))
        return
    samples = load_samples(record.samples_file)
    origin = (
        "They are from the simulation's data."
        if record.summary["simulated"]
        else f"The policies of {listed(about['sent_by'])} let them out."
    )
    yield Text(
        f"These are real images. {origin} For a page without them, use “fedwild report RUN "
        "--no-samples”. They are also in the run's samples.json, which you may delete.",
        "caution",
    )
    classes = record.summary["classes"]
    if record.task_options.draws_masks and 0 < len(classes) <= MOST_CLASSES_IN_LEGEND:
        yield _legend(classes)
    for name, images in samples.domains.items():
        title = f"{name} ({role(record.summary['domains'][name]['seen'])})"
        yield Gallery(title, samples.captions, images)
    text = (
        "Images are shown at the detail that the model sees, and were not picked for their results."
    )
    if hidden := len(record.summary["domains"]) - len(samples.domains):
        text += (
            " Unseen domains come first, then the lowest results. There are no pictures of "
            f"{counted(hidden, 'other domain')}."
        )
    yield note(text)


def _legend(classes: list[str]) -> Legend:
    """Return each class's tint, as a mask draws it on white."""
    blank, mask = Image.new("RGB", (len(classes), 1), "white"), np.arange(len(classes))[None]
    [tints] = np.array(draw(blank, {"pixel_classes": mask}, classes))
    return Legend([(name, tint.tobytes().hex()) for name, tint in zip(classes, tints, strict=True)])


def _why_none(record: Record) -> str:
    if record.summary["samples"]["images"]:
        return "The run's pictures of test images were left out of this page."
    if record.summary["samples"]["sent_by"]:
        return "No test image could be drawn."
    if record.summary["simulated"]:
        return "This page shows no test images. To see some, run with “sites.send_samples=true”."
    return (
        "No site sent pictures of its test images. A site does so only if its policy has "
        "“send_samples: true”."
    )
