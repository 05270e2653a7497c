"""Which models a task can have, and which backbones a model can."""

from collections.abc import Iterator

from fedwild.config.backbones import WITHOUT_MAPS
from fedwild.config.sections import PRETRAINED, ModelOptions
from fedwild.discovery import part_names
from fedwild.errors import suggest
from fedwild.tasks.cards import TaskOptions, task_options_type


def models_of(task: TaskOptions) -> list[str]:
    """Return the models that a task takes. Those that name none take what no other task claims."""
    if task.models:
        return list(task.models)
    cards = map(task_options_type, part_names("fedwild.tasks.cards"))
    claimed = {name for options in cards for name in options.models}
    return [name for name in (*part_names("models.backbones"), PRETRAINED) if name not in claimed]


def model_misfits(task: TaskOptions, model: ModelOptions) -> Iterator[str]:
    """Yield, with a remedy, each reason why the model cannot do the task."""
    wrappers = part_names("models.architectures")
    backbones = [n for n in (*part_names("models.backbones"), PRETRAINED) if n not in WITHOUT_MAPS]
    if model.name not in (suitable := models_of(task)):
        remedy = f"Set model to one of: {', '.join(suitable)}."
        if suitable[0] in wrappers and model.name in backbones:
            remedy += f" To have it as their encoder, add model.backbone={model.name}."
        yield f"model={model.name} does not suit task={task.name()}. {remedy}"
    elif model.name not in wrappers:
        if model.backbone:
            yield f"model={model.name} is its own backbone. Set model.backbone=null."
    elif model.backbone not in backbones:
        yield (
            f"model.backbone={model.backbone} cannot be the encoder of {model.name}. "
            f"{suggest(str(model.backbone), backbones)}"
        )
    elif model.is_frozen:
        yield (
            f"A frozen encoder gives one vector for an image, and {model.name} needs its maps. "
            "Set model.frozen=false."
        )
