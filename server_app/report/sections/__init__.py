"""The sections of a run's page, in order. Each turns the run's record into blocks.

A section that does not apply to the run's task gives none.
"""

from collections.abc import Callable, Iterator

from server_app.report.blocks import Block
from server_app.report.record import Record
from server_app.report.sections import (
    by_class,
    calibration,
    classes,
    cost,
    coverage,
    metrics,
    participants,
    privacy,
    samples,
    scenarios,
    settings,
    shift,
    target_groups,
    training,
    unfamiliar,
    verdict,
)

SECTIONS: tuple[tuple[str, str, Callable[[Record], Iterator[Block]]], ...] = (
    ("verdict", "Verdict", verdict.blocks),
    ("plan", "Plan", settings.plan),
    ("metrics", "Metrics", metrics.blocks),
    ("by_class", "Classes", by_class.classes),
    ("joints", "Joints", by_class.joints),
    ("groups", "Groups of targets", target_groups.blocks),
    ("scenario", "Scenario", scenarios.blocks),
    ("samples", "Samples", samples.blocks),
    ("learning", "Learning", training.learning),
    ("weights", "Weights", training.weights),
    ("shift", "Shift between sites", shift.blocks),
    ("cost", "Cost", cost.blocks),
    ("classes", "Classes", classes.blocks),
    ("unfamiliar", "Unfamiliar images", unfamiliar.blocks),
    ("calibration", "Calibration", calibration.blocks),
    ("coverage", "Coverage", coverage.blocks),
    ("privacy", "Privacy", privacy.blocks),
    ("sites", "Who took part", participants.blocks),
    ("warnings", "Warnings", settings.warnings),
    ("settings", "Settings", settings.blocks),
)
