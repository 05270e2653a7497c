"""Chooses a run's settings from the sites' statistics. It is a pure function of them."""

from collections.abc import Iterator, Sequence

from fedwild.config.schema import Config, Need, Trait, method_options_type
from fedwild.config.sections import CONVOLUTIONAL_ENCODER, LIGHT_ENCODER, PRETRAINED, ModelOptions
from fedwild.documents import Choice
from fedwild.errors import InputError
from fedwild.levels import FULL_LEVEL
from fedwild.planning.compose import OF_THE_ENCODER, chooses_model
from fedwild.planning.draft import (
    PATCH,
    THUMBNAIL,
    YOURS,
    Draft,
    Plan,
    SiteStatistics,
    about_simulation,
    effort_for,
    given_by,
    has_weak_site,
    median_side,
    wants_pruning,
)
from fedwild.planning.overrides import names_in
from fedwild.planning.places import SMALLEST_SIZE, plans_for_places

SMALL, LARGE = 80, 200
SIZES = 112, 168, 224
"""Multiples of DINOv2's patch. An image takes about 45, 100 and 190 ms on one core."""
MANY_IMAGES = 20_000
"""Half an hour's encoding for one core, at the middle size."""
SCRATCH_ROUNDS, SCRATCH_IMAGE_ROUNDS = (16, 48), 64_000
"""The range of rounds from scratch, and rounds times the largest site's images. With half as many,
validation on digits was still rising at the end."""
NO_TRAINING = {
    "closed_form",
    "secure_sum",
    "drift",
    "temperature",
    "calibration",
    "target_scale",
    "whitening",
}


def needs_statistics(asked: Config) -> bool:
    """Say whether anything about the sites could change the plan."""
    return asked.plan_around is not None and not _why_unplanned(asked)


def likely_image_size(asked: Config) -> int | None:
    """Return the size that a plan would choose for photographs, if it is yet to choose one."""
    is_open = needs_statistics(asked) and "data.image_size" not in given_by(asked)
    if not (is_open and _is_of_whole_images(asked)):
        return None
    return _image_size(asked, [SiteStatistics(1, LARGE)], asked.effort)[0]


def plan_for(asked: Config, sites: Sequence[SiteStatistics]) -> Plan:
    """Return the plan. Without `sites`, as for the demo, the recipe runs as it stands."""
    if asked.plan_around is None:
        return Plan(asked)
    shared = about_simulation(asked)
    why = _why_unplanned(asked) or (None if sites else "The demo downloads nothing.")
    if why is None:
        try:
            return next(_plans(asked, sites, shared))
        except StopIteration:
            why = "Your images or your settings suit only a network that is trained from scratch."
    config = asked.model_copy(update={"plan_around": None, "effort": "auto"})
    choices = {
        "model": Choice(value=config.model.name, reason=why),
        "data.image_size": Choice(value=config.data.image_size, reason="It suits that model."),
        "methods": Choice(value=list(config.methods), reason="They are the recipe's, and yours."),
        "rounds": Choice(value=config.rounds, reason="It is the recipe's."),
    }
    for key in choices.keys() & given_by(asked).keys() - {"methods"}:
        choices[key]["reason"] = YOURS
    return Plan(config, choices | shared)


def _why_unplanned(asked: Config) -> str | None:
    given = given_by(asked)
    if not _is_of_whole_images(asked) and not asked.task_options.takes_encoder():
        return "It is the task's own, since no pretrained encoder suits it."
    if not _is_of_whole_images(asked) and asked.providers(Trait.TRAINS_PRIVATELY):
        return "It is the task's own. Under DP, only classes, findings and numbers are planned."
    if asked.providers(Trait.SOLVES_HEAD):
        return None
    if chooses_model(given, asked.task_options):
        return "You chose the model."
    least = SMALLEST_SIZE if Need.PLACES in asked.task_options.meets() else THUMBNAIL + 1
    if given.get("data.image_size", LARGE) < least and not given.keys() & OF_THE_ENCODER:
        return f"Your data.image_size is too small for a pretrained encoder, which needs {least}."
    return None


def _plans(
    asked: Config, sites: Sequence[SiteStatistics], shared: dict[str, Choice]
) -> Iterator[Plan]:
    """Yield the sound plans, the best first."""
    if Need.PLACES in (meets := asked.task_options.meets()):
        yield from plans_for_places(asked, sites, shared)
        return
    of_images = (_private, _solved_head, _sliced_resnet, _fine_tuned_resnet)
    for rule in (_whitened,) if Need.PEOPLE in meets else of_images:
        try:
            if plan := rule(asked, sites, shared):
                yield plan
        except InputError:
            if asked.providers(Trait.SOLVES_HEAD):
                raise  # The user's own settings asked for the head, so nothing may replace it.


def _whitened(
    asked: Config, sites: Sequence[SiteStatistics], shared: dict[str, Choice]
) -> Plan | None:
    is_unwanted = "whitening" in names_in("without", asked.plan_around or ())
    is_unsuited = _is_thumbnails(sites) or _wants_training(asked)
    if is_unwanted or (is_unsuited and "whitening" not in asked.methods):
        return None
    draft = Draft(asked, "fedavg")
    draft.set("model", PRETRAINED)
    encoder = LIGHT_ENCODER if has_weak_site(sites) else CONVOLUTIONAL_ENCODER
    why = "Its early layers keep the colours and textures by which people differ."
    draft.set("model.encoder", encoder, why)
    draft.set("data.image_size", SIZES[0], "Only the means of eight stripes are used.")
    why = "Whitening damps what light, pose and camera do. FOOGD flags strange images."
    draft.set("methods", ["dp_descriptors", "whitening"], why)
    draft.set("without", ["random_geometry"])
    draft.set("rounds", 0, "One exchange solves the embedding.")
    draft.solve_detector()
    return draft.plan(shared)


def _private(
    asked: Config, sites: Sequence[SiteStatistics], shared: dict[str, Choice]
) -> Plan | None:
    if not asked.providers(Trait.TRAINS_PRIVATELY):
        return None
    wants_dp_sgd = _wants_training(asked) or _is_thumbnails(sites) or has_weak_site(sites)
    if wants_dp_sgd and not asked.providers(Trait.SOLVES_HEAD):
        return None
    draft = Draft(asked, "private_head")
    _choose_encoder(draft, asked, sites)
    draft.set("data.image_size", SIZES[1], "No count of images is known without noise.")
    draft.reasons["methods"] = (
        "A head from a few noised sums spends the budget once, and beats DP-SGD on photographs."
    )
    draft.reasons["private_head.epsilon"] = "It covers all that leaves a site, over the whole run."
    if asked.effort == "thorough":
        shared = {"effort": Choice(value="standard", reason="DP cannot tune the encoder.")} | shared
    return draft.plan(shared)


def _solved_head(
    asked: Config, sites: Sequence[SiteStatistics], shared: dict[str, Choice]
) -> Plan | None:
    is_asked_for = bool(asked.providers(Trait.SOLVES_HEAD))
    is_ruled_out = _is_thumbnails(sites) and (_wants_training(asked) or has_weak_site(sites))
    # A weak device can tune an encoder only in slices.
    is_ruled_out |= has_weak_site(sites) and (wants_pruning(asked) or asked.effort == "thorough")
    is_ruled_out |= "closed_form" in names_in("without", asked.plan_around or ())
    if asked.providers(Trait.TRAINS_PRIVATELY) or (is_ruled_out and not is_asked_for):
        return None
    effort, why = effort_for(asked, sites)
    shared = {"effort": Choice(value=effort, reason=why)} | shared
    head = _head(asked, sites, effort)
    if _wants_training(asked):
        _train_on(head, asked, tunes_encoder=effort == "thorough" and _is_transformer(head))
        return head.plan(shared)
    if _is_thumbnails(sites) and not is_asked_for:
        rival = _small_network(asked, sites)
    elif effort == "thorough" and _is_transformer(head):
        _train_on(rival := _head(asked, sites, effort), asked, tunes_encoder=True)
        rival.reasons = {key: rival.reasons[key] for key in ("methods", "rounds")}
    else:
        head.reasons["rounds"] = (
            "One exchange solves the head. Tuning the encoder would take a CPU many times as "
            "long; effort=thorough tries it."
        )
        return head.plan(shared)
    head.set("methods", ["early_stopping"])
    head.reasons["rounds"] = "One exchange solves the head, which can be used at once."
    return rival.plan(shared, first=head)


def _is_transformer(draft: Draft) -> bool:
    return draft.value("model.encoder") not in (CONVOLUTIONAL_ENCODER, LIGHT_ENCODER)


def _head(asked: Config, sites: Sequence[SiteStatistics], effort: str) -> Draft:
    draft = Draft(asked, "closed_form")
    _choose_encoder(draft, asked, sites)
    draft.set("data.image_size", *_image_size(asked, sites, effort))
    _weigh_classes_equally(draft, asked)
    draft.reasons["methods"] = (
        "The head equals pooled training, so uneven sites cannot pull it. Each image is encoded "
        "once, without augmentation. DP descriptors compare the sites, and FOOGD flags strange "
        "images."
    )
    return draft


def _choose_encoder(draft: Draft, asked: Config, sites: Sequence[SiteStatistics]) -> None:
    if has_weak_site(sites):
        reason = (
            "The weakest device can run it whole, and it does better than a larger one in slices."
        )
        draft.set("model.encoder", LIGHT_ENCODER, reason)
    elif given_by(asked).get("data.image_size", PATCH) % PATCH:
        reason = f"DINOv2 is better, but needs a data.image_size that {PATCH} divides."
        draft.set("model.encoder", CONVOLUTIONAL_ENCODER, reason)
    else:
        reason = "Its frozen features hold up at unseen sites better than a network trained there."
        draft.set("model.encoder", ModelOptions().encoder, reason)


def _image_size(asked: Config, sites: Sequence[SiteStatistics], effort: str) -> tuple[int, str]:
    side = median_side(sites)
    if side is None:
        return SIZES[1], "No site says how large its images are, and this suits most photographs."
    about = f"The images are about {side} pixels long"
    if side <= SMALL:
        return SIZES[0], f"{about}, so a larger input would add only time."
    if effort == "thorough" and side >= LARGE:
        return SIZES[2], f"{about}, and this is the size that the encoder learnt at."
    if any(site.images > MANY_IMAGES and not site.has_gpu for site in sites):
        return SIZES[0], f"A site has over {MANY_IMAGES:,} images to encode, and no GPU."
    if asked.task == "multilabel" and side >= LARGE:
        return SIZES[2], f"{about}. Findings are often small, so the time that this takes pays."
    return SIZES[1], f"{about}. This takes half the time of {SIZES[2]}."


def _train_on(draft: Draft, asked: Config, *, tunes_encoder: bool) -> None:
    """Add rounds that start from the solved head."""
    own = [method_options_type(name)().provides() for name in _added(asked)]
    weighs = any(Trait.WEIGHS_SITES in traits for traits in own)
    draft.set("methods", ["group_dro"] * (not weighs) + ["lora"] * tunes_encoder)
    # A method that the user added must not be undone for want of a gain.
    draft.set("methods", ["early_stopping"] * (not _added(asked)))
    stops = "At most: validation ends them, and keeps only a clear gain."
    draft.set("rounds", 12, "Your methods act in rounds." if _added(asked) else stops)
    what = "Low-rank terms tune the encoder" if tunes_encoder else "Rounds train the head on"
    draft.reasons["methods"] = f"{what}, and Group DRO favours the site that is served worst."


def _small_network(asked: Config, sites: Sequence[SiteStatistics]) -> Draft:
    draft = Draft(asked, asked.recipe)
    draft.reasons["model"] = (
        "On images this small it may beat the encoder. It is kept only if validation shows that."
    )
    draft.set("data.image_size", 32, "The images are no larger.")
    draft.set("without", ["dapperfl"])
    draft.set("methods", ["early_stopping"])
    draft.set("early_stopping.patience", 8)
    draft.set("foogd.sag_weight", 0, "It gained nothing in FedWild's benchmark.")
    draft.reasons["methods"] = (
        "Group DRO favours the site that is served worst. Contours, random filters and optics "
        "augment the images, so that no one site's look is learnt."
    )
    fewest, most = SCRATCH_ROUNDS
    rounds = SCRATCH_IMAGE_ROUNDS // max(1, *(site.images for site in sites))
    why = "Smaller sites take fewer steps, and so get more rounds. They end if validation stalls."
    draft.set("rounds", min(max(rounds, fewest), most), why)
    return draft


def _sliced_resnet(
    asked: Config, sites: Sequence[SiteStatistics], shared: dict[str, Choice]
) -> Plan | None:
    if asked.providers(Trait.TRAINS_PRIVATELY) or _is_thumbnails(sites) or not has_weak_site(sites):
        return None
    draft = Draft(asked, "fleet")
    if all(site.level != FULL_LEVEL for site in sites):
        why = "The server needs a level 1 site to measure the model, and there is none."
        draft.set("dapperfl.prune_at", "site", why)
    _weigh_classes_equally(draft, asked)
    draft.reasons |= {
        "model.encoder": "Your settings need a trained encoder, and a ResNet can be pruned.",
        "data.image_size": "A CPU can train at this size.",
        "rounds": "A pretrained network needs few.",
        "methods": "DapperFL gives each weak device a slice that fits it.",
    }
    return draft.plan(shared)


def _weigh_classes_equally(draft: Draft, asked: Config) -> None:
    if Need.LABELS in asked.task_options.meets():
        why = "A rare class then counts as much as a common one."
        draft.set("train.class_weights", "equal", why)


def _fine_tuned_resnet(
    asked: Config, sites: Sequence[SiteStatistics], shared: dict[str, Choice]
) -> Plan | None:
    if asked.providers(Trait.TRAINS_PRIVATELY) or _is_thumbnails(sites):
        return None
    draft, is_pruned = Draft(asked, asked.recipe), has_weak_site(sites)
    draft.set("model", PRETRAINED)
    draft.set("model.frozen", False)
    why = "Some site's device needs a narrower model, and a ResNet can be pruned."
    why = why if is_pruned else "Your settings need an encoder that is trained."
    draft.set("model.encoder", CONVOLUTIONAL_ENCODER, why)
    draft.set("data.image_size", SIZES[0], "A CPU can train at this size.")
    _weigh_classes_equally(draft, asked)
    draft.set("train.epochs", 1)
    if "train.optimizer" not in given_by(asked):
        draft.set("train.optimizer", "adamw", "A pruned encoder recovers in fewer steps with it.")
        for key, value in {"lr": 0.002, "encoder_lr_share": 0.25, "batch_size": 16}.items():
            draft.set(f"train.{key}", value)
    draft.set("foogd.sag_weight", 0)
    draft.set("foogd.fourier_probability", 0)
    draft.set("rounds", 12, "A pretrained network needs few.")
    keeps_pruning = is_pruned or wants_pruning(asked)
    draft.set("without", ["contours", "random_conv"] + ["dapperfl"] * (not keeps_pruning))
    draft.reasons["methods"] = (
        "Group DRO favours the site that is served worst. "
        + "DapperFL gives each device a slice that fits it. " * is_pruned
        + "Augmentation leaves colours alone, which the encoder has learnt to use."
    )
    return draft.plan(shared)


def _is_of_whole_images(asked: Config) -> bool:
    return asked.task_options.meets() >= {Need.WHOLE_IMAGE, Need.IMAGES}


def _is_thumbnails(sites: Sequence[SiteStatistics]) -> bool:
    return (median_side(sites) or LARGE) <= THUMBNAIL


def _wants_training(asked: Config) -> bool:
    given = given_by(asked)
    sections = {key.partition(".")[0] for key in given if key != "train.class_weights"}
    is_tuned = bool(sections & {"train", "group_dro", "early_stopping", "lora"})
    return bool(given.get("rounds", is_tuned or _added(asked)))


def _added(asked: Config) -> list[str]:
    """Return the user's own methods that act in rounds."""
    return [
        name for name in names_in("methods", asked.plan_around or ()) if name not in NO_TRAINING
    ]
