"""The sections of a run's page, in order. Each turns the run's record into blocks.

A section that does not apply to the run's task gives none.
"""

from collections.abc import Callable, Iterator

from server_app.report.blocks import Block
from server_app.report.record import Record
from server_app.report.sections import (
    brief,
    by_class,
    calibration,
    classes,
    clinical,
    cost,
    coverage,
    metrics,
    own_sites,
    participants,
    privacy,
    samples,
    scenarios,
    settings,
    shift,
    target_groups,
    training,
    tripod,
    unfamiliar,
    verdict,
)

SECTIONS: tuple[tuple[str, str, Callable[[Record], Iterator[Block]]], ...] = (
    ("brief", "In brief", brief.blocks),
    ("cases", "Cases", brief.cases),
    ("verdict", "Results", verdict.blocks),
    ("decision", "Operating point", clinical.operating_point),
    ("metrics", "Metrics", metrics.blocks),
    ("classes", "Classes", classes.blocks),
    ("findings", "Findings", classes.findings),
    ("by_class", "Classes", by_class.classes),
    ("joints", "Joints", by_class.joints),
    ("groups", "Groups of targets", target_groups.blocks),
    ("scenario", "Scenario", scenarios.blocks),
    ("samples", "Samples", samples.blocks),
    ("subgroups", "Groups", clinical.subgroups),
    ("joining", "Was it worth joining?", own_sites.joining),
    ("problems", "Data problems", own_sites.problems),
    ("unfamiliar", "Unfamiliar images", unfamiliar.blocks),
    ("calibration", "Calibration", calibration.blocks),
    ("coverage", "Coverage", coverage.blocks),
    ("shift", "Shift between sites", shift.blocks),
    ("privacy", "Privacy", privacy.blocks),
    ("sites", "Who took part", participants.blocks),
    ("warnings", "Warnings", settings.warnings),
    ("plan", "Plan", settings.plan),
    ("learning", "Learning", training.learning),
    ("weights", "Weights", training.weights),
    ("cost", "Cost", cost.blocks),
    ("settings", "Settings", settings.blocks),
    ("tripod", "Appendix: TRIPOD+AI", tripod.blocks),
)
