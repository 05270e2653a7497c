"""Plans the tasks that say where things are: boxes, masks, joints and maps.

A decoder on a frozen encoder's patches learns from few images, and holds up at new sites. Where
objects are too fine for its patches, a small network is trained on tiles.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

from fedwild.config.schema import Config, Trait
from fedwild.config.sections import (
    CONVOLUTIONAL_ENCODER,
    LIGHT_ENCODER,
    LIGHT_SIDE,
    MIN_IMAGES,
    PRETRAINED,
    ModelOptions,
)
from fedwild.documents import Choice
from fedwild.errors import InputError
from fedwild.methods.refits import RefitsOptions
from fedwild.planning.compose import OF_THE_ENCODER
from fedwild.planning.draft import (
    PATCH,
    THUMBNAIL,
    Draft,
    Plan,
    SiteStatistics,
    effort_for,
    given_by,
    has_weak_site,
    mask_classes,
    median_side,
    wants_pruning,
)
from fedwild.planning.overrides import names_in
from fedwild.tasks.maps.stored import spelt


class Budget(NamedTuple):
    """What a run may cost."""

    sizes: tuple[int, ...]
    """Of a frozen encoder's input. A view takes one core 0.2 s at 224 pixels and 0.45 s at 336."""
    views: int
    """At 224 pixels, that all sites together encode."""
    tiled_size: int
    rounds: int
    steps: tuple[int, int]
    """The range of a site's steps in a round."""


BUDGETS = {
    "standard": Budget((224, 336), 1500, 1024, 12, (24, 96)),
    "thorough": Budget((336, 448, 672), 100_000, 2048, 40, (60, 400)),
}
EPOCHS, MOST_VIEWS = 3, 8
BATCH, TILED_BATCH = 8, 4
LEAST_PIXELS = {"detection": 12, "segmentation": 4}
"""With fewer across an object, at the frozen encoder's largest size, tiles are used."""
GOOD_PIXELS = {"detection": 24, "segmentation": 14}
TILES = {"detection": 256, "segmentation": 64}
SMALLEST_SIZE = 112
"""Below this, a pretrained encoder's patches are too few to place anything."""


def plans_for_places(
    asked: Config, sites: Sequence[SiteStatistics], shared: dict[str, Choice]
) -> Iterator[Plan]:
    """Yield the sound plans, the best first."""
    given = given_by(asked)
    is_tiny = (median_side(sites) or SMALLEST_SIZE) <= THUMBNAIL
    is_tiny |= given.get("data.image_size", SMALLEST_SIZE) < SMALLEST_SIZE
    is_of_encoder = bool(given.keys() & OF_THE_ENCODER)
    if is_tiny and not is_of_encoder:
        return
    effort, why = effort_for(asked, sites)
    budget, shared = BUDGETS[effort], {"effort": Choice(value=effort, reason=why)} | shared
    is_fine = _is_too_fine(asked, sites, budget) and "data.image_size" not in given
    if is_fine and asked.task == "segmentation" and not is_of_encoder:
        drafts = [_thin_structures(asked, sites, budget)]
    else:
        is_tuned = not given.get("model.frozen", not (is_fine or wants_pruning(asked)))
        drafts = [] if is_tuned else [_decoder(asked, sites, budget)]
        drafts.append(_fine_tuned(asked, sites, budget, is_tiled=is_fine))
    names, why = mask_classes(sites)
    for draft in drafts:
        if names:
            labels = tuple(f"{spelt(code)}:{name}" for code, name in names.items())
            draft.set("segmentation.labels", labels, why)
        with suppress(InputError):
            yield _with_refits(draft, asked, sites).plan(shared)


def _with_refits(draft: Draft, asked: Config, sites: Sequence[SiteStatistics]) -> Draft:
    config = draft.config()
    obstacles = [Trait.PRUNES, Trait.REPLACES_STEP, *RefitsOptions().conflicts()]
    is_possible = not any(map(config.providers, obstacles))
    is_possible &= "refits" not in names_in("without", asked.plan_around or ())
    if len(sites) > 1 and is_possible:
        draft.set("methods", ["refits"])
        draft.reasons["methods"] += (
            " Refits measure what joining gave and what a new site will get, which triples the "
            "training."
        )
    return draft


def _object_size(sites: Sequence[SiteStatistics]) -> float | None:
    known = [site.object_size for site in sites if site.object_size]
    return median(known) if known else None


def _is_too_fine(asked: Config, sites: Sequence[SiteStatistics], budget: Budget) -> bool:
    """Tiles help only if the files have more pixels than the encoder would be given."""
    size, largest = _object_size(sites), budget.sizes[-1]
    if size is None or asked.task not in LEAST_PIXELS:
        return False
    return size * largest < LEAST_PIXELS[asked.task] and (median_side(sites) or 0) > largest


def _decoder(asked: Config, sites: Sequence[SiteStatistics], budget: Budget) -> Draft:
    draft, given = _on_an_encoder(asked, sites), given_by(asked)
    _schedule(draft, asked, sites, budget.rounds, budget.steps, BATCH)
    size, why = _size(asked, sites, budget)
    encoder = ModelOptions().encoder
    reason = "Its frozen patches need few labels, and hold up at unseen sites."
    if has_weak_site(sites):
        encoder, reason = LIGHT_ENCODER, "The weakest device can run it whole."
        size, why = LIGHT_SIDE, "A larger input would be too much for the weakest device."
    elif given.get("data.image_size", PATCH) % PATCH:
        encoder = CONVOLUTIONAL_ENCODER
        reason = f"DINOv2 is better, but needs a data.image_size that {PATCH} divides."
    draft.set("model.encoder", encoder, reason)
    draft.set("model.frozen", True)
    draft.set("data.image_size", size, why)
    each = (given.get("data.image_size", size) / 224) ** 2 * max(
        1, sum(e.trained_on for e in sites)
    )
    views = min(max(int(budget.views / each), 1), MOST_VIEWS)
    why = "Each is encoded once and kept, so they are as many as there is time for."
    draft.set("random_geometry.views", views, why)
    return draft


def _size(asked: Config, sites: Sequence[SiteStatistics], budget: Budget) -> tuple[int, str]:
    size, sizes = _object_size(sites), budget.sizes
    if size is None or asked.task not in GOOD_PIXELS:
        return sizes[0], "Nothing shows that a larger input would be worth its time."
    chosen = next((each for each in sizes if size * each >= GOOD_PIXELS[asked.task]), sizes[-1])
    return chosen, f"The smaller objects are then about {size * chosen:.0f} pixels across."


def _thin_structures(asked: Config, sites: Sequence[SiteStatistics], budget: Budget) -> Draft:
    """A U-Net on local contrast learnt vessels about as well as a pretrained one, in less time."""
    draft = _common(asked, sites)
    _schedule(draft, asked, sites, budget.rounds // 2, (budget.steps[1],) * 2, TILED_BATCH)
    draft.reasons["model"] = "The structures are too thin for a pretrained encoder's patches."
    _tile(draft, asked, sites, budget)
    draft.set("methods", ["contours", "random_optics"])
    draft.set("contours.window", 25)
    draft.set("random_geometry.crops", 4)
    draft.set("random_geometry.zoom", 0.4)
    draft.set("train.lr", 0.008)
    draft.reasons["methods"] += " Local contrast looks alike at every site."
    _prune_if_needed(draft, asked, sites)
    return draft


def _fine_tuned(
    asked: Config, sites: Sequence[SiteStatistics], budget: Budget, *, is_tiled: bool
) -> Draft:
    draft = _on_an_encoder(asked, sites)
    _schedule(draft, asked, sites, budget.rounds, budget.steps, TILED_BATCH if is_tiled else BATCH)
    draft.set("model.frozen", False)
    draft.set("train.batch_norm", "fixed")
    draft.set("train.encoder_lr_share", 0.05)
    if is_tiled:
        why = "The objects are too small for a frozen encoder's patches, so this one is fine-tuned."
        _tile(draft, asked, sites, budget)
    else:
        why = "Your settings need an encoder that is trained."
        draft.set("data.image_size", 192, "A CPU can train at this size.")
    draft.set("model.encoder", CONVOLUTIONAL_ENCODER, why)
    draft.set("methods", ["random_optics"])
    draft.set("model.prunes", "inner")
    _prune_if_needed(draft, asked, sites)
    return draft


def _tile(draft: Draft, asked: Config, sites: Sequence[SiteStatistics], budget: Budget) -> None:
    size = min(budget.tiled_size, 32 * round((median_side(sites) or 0) / 32))
    across = (_object_size(sites) or 0) * size
    draft.set("data.image_size", size, f"The smaller objects are then {across:.0f} pixels across.")
    draft.set("model.tile", TILES[asked.task], "It trains on tiles, and answers by sliding window.")
    draft.set("random_geometry.crop", TILES[asked.task])


def _prune_if_needed(draft: Draft, asked: Config, sites: Sequence[SiteStatistics]) -> None:
    if has_weak_site(sites) or wants_pruning(asked):
        draft.set("methods", ["dapperfl"])
        draft.set("dapperfl.aggregation", "coverage")
        for key in ("alpha_start", "alpha_min", "dar_weight"):
            draft.set(f"dapperfl.{key}", 0)
        draft.reasons["methods"] += " DapperFL gives each weak device a slice that fits it."


def _on_an_encoder(asked: Config, sites: Sequence[SiteStatistics]) -> Draft:
    draft = _common(asked, sites)
    draft.set("model.backbone", PRETRAINED)
    draft.set("model.neck", None)
    draft.set("model.norm", "group")
    if asked.task == "detection":
        draft.reasons["model"] += " It needs no anchors, and so suits objects of any size."
        draft.set("model.width", 0.375)
    return draft


def _common(asked: Config, sites: Sequence[SiteStatistics]) -> Draft:
    draft = Draft(asked, "fedavg")
    draft.reasons |= {"model": "It is the task's own.", "methods": "FOOGD flags strange images."}
    draft.set("methods", ["dp_descriptors"])
    draft.solve_detector()
    is_weighed = set(asked.providers(Trait.WEIGHS_SITES)) - {"group_dro"}
    if len(sites) > 1 and not is_weighed:
        draft.set("methods", ["group_dro"])
        draft.set("group_dro.step_size", 0.05)
        draft.set("group_dro.sample", MIN_IMAGES)
        draft.reasons["methods"] += " Group DRO favours the site that is served worst."
    return draft


def _schedule(
    draft: Draft,
    asked: Config,
    sites: Sequence[SiteStatistics],
    rounds: int,
    steps: tuple[int, int],
    batch_size: int,
) -> None:
    usual = median(max(1, site.trained_on) for site in sites)
    batches = math.ceil(usual / given_by(asked).get("train.batch_size", batch_size))
    wanted = min(max(EPOCHS * batches, steps[0]), steps[1])
    epochs = max(1, round(wanted / batches))
    draft.set("rounds", rounds, "With the next, it is what the effort allows.")
    draft.set("train.epochs", epochs, f"A round then has about {wanted} steps at the median site.")
    draft.set("train.batch_size", batch_size)
    draft.set("train.max_steps", math.ceil(steps[1] / epochs))
