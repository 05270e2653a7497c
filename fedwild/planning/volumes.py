"""Plans a run on volumes, by nnU-Net's rules (Isensee et al., 2021) on sites' medians.

nnU-Net assumes a GPU for a day. Here the device also decides the size of the patch and the network.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fedwild.config.schema import Config, Need
from fedwild.data.volumes.geometry import Floats
from fedwild.data.volumes.statistics import VolumeStatistics, Window
from fedwild.documents import Choice, leaves
from fedwild.errors import InputError
from fedwild.planning.compose import compose_planned
from fedwild.planning.draft import (
    YOURS,
    Plan,
    SiteStatistics,
    about_simulation,
    effort_for,
    mask_classes,
)
from fedwild.planning.overrides import parse_overrides
from fedwild.tasks.volumes.layout import DIFFERENT_MODALITIES, agree
from fedwild.tasks.volumes.options import MOST_PATCH_VOXELS, ScanOptions

Rules = dict[str, tuple[Any, str]]
"""Each key's value and reason."""


class Budget(NamedTuple):
    """What a run may cost."""

    patch_voxels: int
    width: float
    rounds: int
    steps: int
    """At each site, in each round."""


BUDGETS = {"standard": Budget(64**3, 0.25, 20, 30), "thorough": Budget(128**3, 1.0, 100, 250)}
BUDGETS_OF_CLASSES = {
    "standard": Budget(64**3, 0.25, 20, 15),
    "thorough": Budget(128**3, 1, 50, 50),
}
MARGIN = 1.2
"""A classifier's patch is this much longer than the median scan, so that most scans fit."""
AIR_TO_BONE = 1000.0
"""Hounsfield units on either side of water."""
PATCHES_IN_A_SCAN = 8
"""With more, a patch shows too little of the body for the network to know where it is."""
SIDE_STEP = 8
GIGAFLOPS_PER_VOXEL = 2.4e-3
"""Training at width 1, with what falls short of a matrix product's speed."""
SHARE_OF_THE_ENCODER = 0.06
"""Of that work, as measured for a classifier."""


def plan_volumes(asked: Config, sites: Sequence[SiteStatistics]) -> Plan:
    """Return the plan. Whatever the user set stands, and the rest is planned around it."""
    given, own = parse_overrides(asked.plan_around or ()), cast(ScanOptions, asked.task_options)
    task, scans = asked.task, [site.scans for site in sites if site.scans]
    if not scans:
        raise InputError(
            "No site described its volumes. Each needs its min_images training volumes, and a "
            f"policy that lets the channel 'fingerprint' out. Or set {task}.spacing, .patch and "
            ".windows yourself, with plan_around=null."
        )
    if not agree(each.modalities for each in scans):
        raise InputError(f"The sites {DIFFERENT_MODALITIES}")
    effort, why = effort_for(asked, sites)
    classifies, weights = Need.LABELS in own.meets(), [each.volumes for each in scans]
    budget = (BUDGETS_OF_CLASSES if classifies else BUDGETS)[effort]
    geometry = (_whole_scans if classifies else _patches)(
        _median([each.spacing for each in scans], weights),
        _median([each.extent for each in scans], weights),
        budget.patch_voxels,
        np.array(own.spacing) if f"{task}.spacing" in given else None,
        own.patch if f"{task}.patch" in given else None,
    )
    rules: Rules = {
        **{f"{task}.{key}": rule for key, rule in geometry.items()},
        f"{task}.windows": _windows(scans, has_masks=not classifies),
        **({} if classifies else {f"{task}.labels": _labels(sites)}),
        "model.width": (
            budget.width,
            "It is nnU-Net's own." if budget.width == 1 else "A CPU can train a network this wide.",
        ),
        **_schedule(asked, budget, weights),
    }
    settings = {key: value for key, (value, _) in rules.items()}
    config = compose_planned(asked, asked.recipe, settings | {"methods": [], "without": []})
    values = dict(leaves(config.to_document()))
    about_model = f"It is {'the contracting half of ' * classifies}nnU-Net's 3D U-Net."
    choices = {"model": Choice(value=config.model.name, reason=about_model)}
    choices |= {
        key: Choice(value=values[key], reason=YOURS if key in given else reason)
        for key, (_, reason) in rules.items()
    }
    choices["methods"] = Choice(
        value=list(config.methods),
        reason="They are yours, and those of the recipe that work on volumes."
        + " methods=[refits] would estimate a new site's Dice, in three times as long."
        * (not classifies and len(sites) > 1 and "refits" not in config.methods),
    )
    return Plan(
        config, choices | {"effort": Choice(value=effort, reason=why)} | about_simulation(asked)
    )


def _median(rows: Sequence[Sequence[float]], weights: Sequence[int]) -> Floats:
    return np.asarray(np.quantile(rows, 0.5, axis=0, weights=weights, method="inverted_cdf"))


def _patches(
    median: Floats, extent: Floats, most: int, spacing: Floats | None, patch: Sequence[int] | None
) -> Rules:
    """Return a segmenter's spacing and patch. The last two arguments are the user's, if given."""
    planned = _coarsened(median, extent, PATCHES_IN_A_SCAN * (math.prod(patch) if patch else most))
    used = planned if spacing is None else spacing
    why = f"The median scan has {_by(median)} mm, at which a patch would show too little of it."
    return {"spacing": _spacing(median, planned, why), "patch": _patch(extent / used, used, most)}


def _whole_scans(
    median: Floats, extent: Floats, most: int, spacing: Floats | None, patch: Sequence[int] | None
) -> Rules:
    """Return the same for a classifier, whose patch holds a whole scan."""
    reach = MARGIN * extent
    planned = median.clip((reach / patch).round(4)) if patch else _coarsened(median, reach, most)
    used = planned if spacing is None else spacing
    sides, _ = _patch(np.ceil(reach / used / SIDE_STEP - 1e-6) * SIDE_STEP, used, MOST_PATCH_VOXELS)
    why = (
        f"The median scan has about {_by((extent / used).round())} voxels at this spacing. A scan "
        "that is larger than the patch is shrunk to fit, and never cropped."
    )
    why_coarser = "At the scans' own spacing, a patch could not hold a whole one."
    return {"spacing": _spacing(median, planned, why_coarser), "patch": (sides, why)}


def _coarsened(median: Floats, extent: Floats, most_voxels: int) -> Floats:
    """Coarsen the finest axes first, so that thick slices stay as they were taken."""
    finest = median.min()
    while (extent / median.clip(finest)).prod() > most_voxels:
        finest *= 1.02
    return median if finest == median.min() else median.clip(float(f"{finest:.3g}"))


def _spacing(median: Floats, planned: Floats, why_coarser: str) -> tuple[list[float], str]:
    if (planned == median).all():
        return median.tolist(), "It is the median of the training scans, in millimetres."
    return planned.tolist(), (
        f"{why_coarser} Structures of only a few such voxels will be missed; a GPU or a finer "
        "spacing helps."
    )


def _patch(shape: Floats, spacing: Floats, most: int) -> tuple[list[int], str]:
    whole = (shape / SIDE_STEP).round().clip(1, 1024 // SIDE_STEP).astype(int) * SIDE_STEP
    patch = whole.copy()
    while patch.prod() > most:
        patch[(patch * spacing * (patch > SIDE_STEP)).argmax()] -= SIDE_STEP
    about = f"The median scan has about {_by(shape.round())} voxels at this spacing"
    if (patch == whole).all():
        return patch.tolist(), f"{about}, and a patch holds nearly all of it."
    return patch.tolist(), f"{about}. Its longest sides are cut until a patch fits the effort."


def _windows(scans: Sequence[VolumeStatistics], *, has_masks: bool) -> tuple[list[Any], str]:
    windows, reasons = [], {}
    for own in zip(*(each.windows for each in scans), strict=True):
        window = _pooled(cast(list[Window], own), [e.volumes for e in scans]) if all(own) else None
        windows.append(window and (window if has_masks else _widened(window)).model_dump())
        kept = "the values within the sites' masks" if has_masks else "the range from air to bone"
        reasons[bool(window)] = (
            f"CT has units, so all scans are clipped to {kept}, and standardised alike."
            if window
            else "Values that are not CT at every site have no fixed scale, so each scan is "
            "standardised by itself."
        )
    return windows, " ".join(reasons.values())


def _pooled(windows: Sequence[Window], weights: Sequence[int]) -> Window:
    mean = np.average([each.mean for each in windows], weights=weights)
    variance = np.average([e.deviation**2 + (e.mean - mean) ** 2 for e in windows], weights=weights)
    low, high = min(each.low for each in windows), max(each.high for each in windows)
    return Window(low=low, high=high, mean=round(mean), deviation=math.ceil(math.sqrt(variance)))


def _widened(window: Window) -> Window:
    """A finding may be rarer than any percentile of a body's values, and must not be clipped."""
    low, high = min(window.low, -AIR_TO_BONE), max(window.high, AIR_TO_BONE)
    deviation = max(window.deviation, AIR_TO_BONE / 10)
    return Window(low=low, high=high, mean=window.mean, deviation=deviation)


def _labels(sites: Sequence[SiteStatistics]) -> tuple[list[str], str]:
    names, why = mask_classes(sites)
    return [f"{value}:{name}" for value, name in names.items() if 0 < value < 2**16], why


def _schedule(asked: Config, budget: Budget, counts: Sequence[int]) -> Rules:
    epochs = max(1, round(budget.steps * asked.train.batch_size / float(np.median(counts))))
    return {
        "rounds": (budget.rounds, "With the next two, it is what the effort allows."),
        "train.epochs": (
            epochs,
            f"An epoch takes one patch of each scan, and a round should have about {budget.steps} "
            "steps.",
        ),
        "train.max_steps": (
            math.ceil(budget.steps / epochs),
            "A large site then takes no longer than the others.",
        ),
    }


def _by(sizes: Floats) -> str:
    return " x ".join(f"{each:g}" for each in sizes)


def volume_seconds(config: Config, site: SiteStatistics) -> float | None:
    """Return roughly how long a site will compute."""
    if not (site.scans and site.gigaflops):
        return None
    train, count = config.train, site.scans.volumes
    # Measuring the loss and validating cost about half a step for each scan.
    patches = train.epochs * train.steps_in_epoch(count) * train.batch_size + min(count, 64) / 2
    voxels = config.rounds * patches * math.prod(config.input_spec.shape)
    voxels *= SHARE_OF_THE_ENCODER if Need.LABELS in config.task_options.meets() else 1
    # Narrow convolutions gain less than the square of their width.
    return float(voxels * GIGAFLOPS_PER_VOXEL * config.model.width**1.5 / site.gigaflops)
