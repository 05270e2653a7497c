"""Refuses an unsound combination of parts before any training."""

from collections.abc import Iterator

from fedwild.config.schema import Config, Need, TaskOptions, Trait, task_names, task_options_type
from fedwild.config.sections import (
    OF_VOLUMES,
    PRETRAINED,
    WITHOUT_MAPS,
    DecisionOptions,
    ModelOptions,
)
from fedwild.discovery import BACKBONES, added_parts, part_names
from fedwild.errors import InputError, suggest
from fedwild.levels import FULL_LEVEL
from fedwild.messages.channels import SUBGROUP_COUNTS
from fedwild.selection import selection_objections


def models_of(task: TaskOptions) -> list[str]:
    """Return the models that a task takes. Those that name none take what no other task claims."""
    if task.models:
        return list(task.models)
    cards = map(task_options_type, task_names())
    claimed = {name for options in cards for name in options.models}
    return [name for name in (*part_names(BACKBONES), PRETRAINED) if name not in claimed]


def model_misfits(task: TaskOptions, model: ModelOptions) -> Iterator[str]:
    """Yield, with a remedy, each reason why the model cannot do the task."""
    wrappers = [name for name in part_names("models.architectures") if name not in OF_VOLUMES]
    backbones = [n for n in (*part_names(BACKBONES), PRETRAINED) if n not in WITHOUT_MAPS]
    if model.name not in (suitable := models_of(task)):
        remedy = f"Set model to one of: {', '.join(suitable)}."
        if suitable[0] in wrappers and model.name in backbones:
            remedy += f" To have it as their encoder, add model.backbone={model.name}."
        yield f"model={model.name} does not suit task={task.name}. {remedy}"
    elif model.name not in wrappers:
        if model.backbone:
            yield f"model={model.name} is its own backbone. Set model.backbone=null."
    elif model.backbone not in backbones:
        yield (
            f"model.backbone={model.backbone} cannot be the encoder of {model.name}. "
            f"{suggest(str(model.backbone), backbones)}"
        )
    if model.tile and (model.name not in wrappers or model.is_frozen):
        yield (
            "model.tile is for a model of boxes, masks or maps whose encoder is trained. Set "
            "model.tile=null."
        )


SINGLE_ROLES = {
    Trait.PRUNES: "prune the model",
    Trait.WEIGHS_SITES: "weigh the sites",
    Trait.REPLACES_STEP: "replace the training step",
    Trait.REPLACES_HEAD: "replace the head",
    Trait.OPTIMISES_AT_SERVER: "optimise at the server",
    Trait.RANKS_UPDATES: "rank the updates",
    Trait.ROUTES_TARGETS: "divide the targets among encoders",
    Trait.ADAPTS: "adapt the model to test images",
    Trait.USES_UNLABELLED: "learn from unlabelled images",
    Trait.ORDERS_ROUND: "decide the order of a round",
}


def require_sound(config: Config) -> None:
    """Raise InputError with every objection to the config's combination of parts."""
    if found := list(objections(config)):
        raise InputError("\n".join(found))


def objections(config: Config) -> Iterator[str]:
    """Yield, with a remedy, each reason why the config is unsound."""
    yield from _rivalries(config)
    yield from _about_task(config)
    for method in config.methods.values():
        yield from method.objections(config)
    if config.providers(Trait.TRAINS_PRIVATELY) and config.model.backbone_name in added_parts(
        BACKBONES
    ):
        yield from _about_plugin_model(config)
    yield from _about_latents(config)
    if config.ray_address and config.engine != "flower":
        yield "ray_address is for engine=flower. Set that, or ray_address=null."
    yield from _about_labels(config)
    yield from _about_evidence(config)
    if config.model.backbone_name == PRETRAINED:
        yield from _about_encoder(config)
    elif (config.model.encoder, config.model.frozen) != (ModelOptions().encoder, True):
        yield (
            "model.encoder and model.frozen apply to a pretrained encoder. Add "
            f"{'model.backbone' if config.model.backbone else 'recipe'}=pretrained."
        )
    yield from selection_objections(config.round)


def _about_task(config: Config) -> Iterator[str]:
    task = config.task_options
    for name, method in config.methods.items():
        for need in sorted(method.unmet_by(task), key=lambda each: each.name)[:1]:
            yield f"{name} does not suit task={config.task}: {need.value}. Add without=[{name}]."
    if config.classes and not task.has_classes():
        yield f"task={config.task} has no classes. Set classes=null."
    is_only_rgb = config.task == "pose" or "autoencoder" in task.target_names()
    if is_only_rgb and len(config.data.bands or ()) > 3:
        yield f"task={config.task} takes at most three bands. Shorten data.bands."
    if config.train.class_weights == "equal":
        if Need.LABELS not in task.meets():
            yield f"task={config.task} has no classes to weigh. Set train.class_weights=by_images."
        for name in config.providers(Trait.TRAINS_PRIVATELY):
            yield f"{name} cannot weigh classes. Set train.class_weights=by_images."
    yield from task.objections(config)
    yield from model_misfits(task, config.model)


def _rivalries(config: Config) -> Iterator[str]:
    for trait, role in SINGLE_ROLES.items():
        if len(rivals := config.providers(trait)) > 1:
            choices = " or ".join(f"without=[{name}]" for name in rivals)
            yield f"{' and '.join(rivals)} each {role}. Keep one: add {choices}."
    for name, method in config.methods.items():
        for trait, reason in method.conflicts().items():
            for other in config.providers(trait):
                yield (
                    f"{name} cannot be combined with {other} as it is set: {reason}. "
                    f"Add without=[{other}] or without=[{name}]."
                )


def _about_latents(config: Config) -> Iterator[str]:
    if config.model.neck is None and (pruners := config.providers(Trait.PRUNES)):
        for name in config.providers(Trait.SHARES_LATENTS):
            yield (
                f"{name} needs one latent space, but without a neck {pruners[0]} gives each site "
                "its own. Set model.neck=128."
            )


def _about_labels(config: Config) -> Iterator[str]:
    data = config.data
    keeps_some = (
        data.labels_per_class is not None and Need.OBJECTS not in config.task_options.meets()
    )
    if (data.server_labels or keeps_some) and not config.task_options.reader().labels_images:
        yield (
            f"task={config.task} does not give each image one label. Unset data.labels_per_class "
            "and data.server_labels."
        )
    if (data.server_path or data.server_labels) and not config.providers(Trait.ORDERS_ROUND):
        yield (
            "No method of this run trains at the server. Use recipe=semifl, or unset "
            "data.server_path and data.server_labels."
        )


def _about_evidence(config: Config) -> Iterator[str]:
    if config.report.by and SUBGROUP_COUNTS.name not in config.channels():
        yield (
            "report.by needs a task with classes, findings or a number for each image, and exact "
            "counts from each site, which secure sums and DP do not give. Unset it."
        )
    yield from (misfits := list(about_decision(config)))
    if config.decision != DecisionOptions() and not (misfits or "calibration" in config.methods):
        yield (
            "An operating point is set by the method calibration, which no DP covers. Add "
            "methods=[calibration], or give the decision keys to `fedwild adapt` at one site."
        )


def about_decision(config: Config) -> Iterator[str]:
    """Yield why the task cannot have the operating point that is asked for."""
    meets, decision = config.task_options.meets(), config.decision
    if decision == DecisionOptions():
        return
    if Need.WHOLE_IMAGE not in meets or Need.NUMBER in meets:
        yield f"task={config.task} has no operating point. Unset the keys under decision."
    elif Need.LABELS in meets and not decision.positive:
        yield "decision.sensitivity needs the class to find. Add decision.positive=CLASS."


def _about_encoder(config: Config) -> Iterator[str]:
    model, pruners = config.model, config.providers(Trait.PRUNES)
    if config.caches_features and (restylers := config.providers(Trait.CHANGES_PIXELS)):
        yield (
            f"A frozen encoder sees each image once, which leaves {' and '.join(restylers)} "
            f"nothing to change. Add without=[{','.join(restylers)}], or set "
            "model.frozen=false. recipe=pretrained is a set of methods that suit it."
        )
    repeating = config.providers(Trait.REPEATS_VIEWS)
    restylers = [name for name in config.providers(Trait.CHANGES_PIXELS) if name not in repeating]
    if config.caches_maps and restylers:
        yield (
            f"A frozen encoder sees each view of an image once, and {' and '.join(restylers)} "
            f"would make new ones without end. Add without=[{','.join(restylers)}], or set "
            "model.frozen=false. random_geometry suits it with random_geometry.views=4."
        )
    if model.level != FULL_LEVEL and model.frozen:
        yield (
            "A frozen encoder cannot be narrowed. Keep level 1. If the run was planned for weak "
            "devices, as with sites.levels=[1,5], its encoder already suits all of them."
        )
    if pruners and model.frozen:
        yield (
            "A frozen encoder cannot be pruned. Set model.frozen=false, or add "
            f"without=[{pruners[0]}]."
        )
    if not model.frozen:
        for name in config.providers(Trait.TRAINS_PRIVATELY):
            yield f"{name} cannot fine-tune a pretrained encoder. Set model.frozen=true."


def _about_plugin_model(config: Config) -> Iterator[str]:
    # The plug-in has already imported torch.
    from fedwild.model_spec import ModelSpec
    from fedwild.privacy.fitness import unfit_for_dp
    from fedwild.seeding import seeded_initialisation

    with seeded_initialisation(0, "model"):
        backbone = ModelSpec.of(config, classes=2).backbone()
    if reason := unfit_for_dp(backbone, config.input_spec.side, config.input_spec.channels):
        yield (
            f"dp_sgd cannot train {config.model.backbone_name}: {reason}. Use layers that keep no "
            "statistics and treat each image by itself, such as GroupNorm or LayerNorm."
        )
