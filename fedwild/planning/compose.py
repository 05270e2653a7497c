"""Composes a run's config from `conf/` and the user's overrides. Sites never do this."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cache
from typing import Any, cast

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from fedwild.config.schema import Config, Need, TaskOptions, method_options_type, task_options_type
from fedwild.config.sections import CONVOLUTIONAL_ENCODER, PRETRAINED
from fedwild.data.options import DataOptions
from fedwild.discovery import BACKBONES, METHODS, TASKS, added_parts, part_names
from fedwild.documents import leaves
from fedwild.errors import InputError, suggest
from fedwild.installation import ROOT
from fedwild.levels import FULL_LEVEL
from fedwild.planning.overrides import as_overrides, key_of, layered, names_in, parse_overrides
from fedwild.planning.soundness import require_sound
from fedwild.plugins.loading import config_with_plugins, load_plugins, named_in
from fedwild.tasks.volumes.options import VOLUME_TASKS

CONF = ROOT / "conf"
GROUPS = ("recipe", "task", "model")
PLUGIN_GROUPS = {"task": TASKS, "model": BACKBONES}
LARGEST_SMALL_CNN_IMAGE = 64
PLANNED_RECIPES = {"default": "closed_form", "secure": "closed_form", "private": "private_head"}
"""Each with the recipe that it becomes on photographs."""
OF_THE_ENCODER = {"model.encoder", "model.frozen"}
OF_FURTHER_ROUNDS = ("lora", "early_stopping", "group_dro")
PLANNED_SECTIONS = ("rounds", "model", "train", "methods", "without", "segmentation", *VOLUME_TASKS)
"""With the methods' options and `data.image_size`, these are what a plan may set."""


def preset_names(group: str) -> list[str]:
    """List the recipes, tasks or models."""
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def preset_summaries(group: str) -> dict[str, str]:
    """Return each preset's first comment, by name."""
    summaries = {}
    for name in preset_names(group):
        lines = (CONF / group / f"{name}.yaml").read_text("utf-8").splitlines()
        summaries[name] = next(line[2:] for line in lines if not line.startswith("# @"))
    return summaries


def compose_config(overrides: Sequence[str] = (), base: Config | None = None) -> Config:
    """Return the sound config that the overrides make of `base`, or else of a recipe."""
    values = parse_overrides(overrides)
    if any(key.split(".")[:2] == ["model", "resolved"] for key in values):
        raise InputError(
            "model.resolved cannot be set: it records what FedWild found at model.encoder. "
            "Remove it, and set that instead."
        )
    if "plugins" in values:
        values["plugins"] = load_plugins(named_in(values))
    if values.get("ray_address"):
        values.setdefault("engine", "flower")
    recipe = base.recipe if base else str(values.get("recipe", "default"))
    is_open = base is None or base.plan_around is not None
    is_planned = _has_plan(recipe, base.task if base else values.get("task"))
    if is_planned and is_open and not values.keys() & {"plan_around", "start_from"}:
        return _to_be_planned(recipe, overrides, values, base)
    if values.get("effort", "auto") != "auto":
        raise InputError(
            f"effort steers a plan, and only a new run of {' or '.join(PLANNED_RECIPES)} has one. "
            "Remove it, or choose such a recipe."
        )
    return _sound(_document(values | {"plan_around": None}, base))


def _has_plan(recipe: str, task: object) -> bool:
    """Under any recipe, volumes need a spacing and a patch that suit them."""
    return recipe in PLANNED_RECIPES or task in VOLUME_TASKS


def compose_planned(asked: Config, recipe: str, settings: dict[str, Any]) -> Config:
    """Return what a plan's recipe and settings make of a config. The user's overrides win."""
    given = _for_recipe(recipe, asked.recipe, parse_overrides(asked.plan_around or ()))
    added = [*settings["methods"], *_names(given, "methods")]
    removed = [name for name in settings["without"] if name not in added] + _names(given, "without")
    values = {"recipe": recipe, "task": asked.task, **settings, **given}
    # What the user took out of one of a plan's models need not be in the other.
    present = {*_from_presets({"recipe": recipe, "task": asked.task})["methods"], *added}
    values |= {"methods": added, "without": [name for name in removed if name in present]}
    own = _document(values, None)
    shared = {key: each for key, each in asked.to_document().items() if not _is_planned(key)}
    shared["data"]["image_size"] = own.get("data", {}).get("image_size", DataOptions().image_size)
    return _sound(own | shared | {"plan_around": None, "effort": "auto"})


def _to_be_planned(
    recipe: str, overrides: Sequence[str], values: dict[str, Any], base: Config | None
) -> Config:
    """Until sites are heard, it is the recipe's own, or the other if the overrides need that."""
    own = [each for each in overrides if _is_planned(key_of(each))]
    values = values | {"plan_around": sorted(layered((base and base.plan_around) or (), own))}
    if base is not None:
        return _sound(_document(values, base))
    if values.get("data.path"):
        # Halves of one domain would flatter a test of new sites, but secure sums need three sites.
        is_secure = recipe == "secure" or "secure_sum" in names_in("methods", overrides)
        values = {"sites.levels": [FULL_LEVEL], "data.sites_per_domain": 1 + is_secure} | values
    if values.get("task") in VOLUME_TASKS:
        return _sound(_document(values, None))
    task = (
        task_options_type(str(values["task"]))()
        if values.get("task") in preset_names("task")
        else None
    )
    if task and task.takes_encoder():
        return _around_an_encoder(recipe, values, is_of_people=Need.PEOPLE in task.meets())
    pretrained = PLANNED_RECIPES[recipe]
    removed = names_in("without", overrides)
    words = {word for key in values for word in key.split(".")}
    words |= {*names_in("methods", overrides), str(values.get("model"))}
    is_about_encoder = _is_about_encoder(values)
    if is_about_encoder and values.get("model.frozen") is False:
        return _sound(_document(values | {"model": PRETRAINED}, None))
    try:
        own_recipe = values | {"without": [name for name in removed if name != pretrained]}
        if not is_about_encoder:
            return _sound(_document(own_recipe, None))
    except InputError:
        of_a_head = words & {pretrained, PRETRAINED, "encoder", "pooling", *OF_FURTHER_ROUNDS[:2]}
        if not of_a_head or (task and Need.WHOLE_IMAGE not in task.meets()):
            raise
    # A plan adds these methods, so their options must be allowed before it has.
    further = [name for name in OF_FURTHER_ROUNDS if name in words]
    values["methods"] = [*names_in("methods", overrides), *further]
    document = _document(_for_recipe(pretrained, recipe, values) | {"recipe": pretrained}, None)
    return _sound(document | {"recipe": recipe})


def _around_an_encoder(recipe: str, values: dict[str, Any], *, is_of_people: bool) -> Config:
    """Return a config that accepts settings for what only a plan will add to these tasks."""
    added, removed = _names(values, "methods"), _names(values, "without")
    own = "whitening" if is_of_people else "refits"
    is_named = own in (*added, *removed, *(key.partition(".")[0] for key in values))
    is_of_encoder = _model_keys(values) and _model_keys(values) <= OF_THE_ENCODER
    if is_of_people and own not in removed and (is_named or is_of_encoder):
        values = {"rounds": 0, **_for_recipe("fedavg", recipe, values | {"methods": [*added, own]})}
        values |= {"recipe": "fedavg", "without": ["random_geometry"]}
        return _sound(_document(values, None) | {"recipe": recipe})
    if is_of_encoder and not is_of_people:
        values |= {"model.backbone": PRETRAINED, "model.frozen": False}
    return _sound(
        _document(values | {"methods": added + [own] * is_named, "without": removed}, None)
    )


def _model_keys(values: Mapping[str, Any]) -> set[str]:
    return {key for key in values if key.partition(".")[0] == "model"}


def chooses_model(values: Mapping[str, Any], task: TaskOptions) -> bool:
    """Say whether settings name more of the model than a plan can build around."""
    return bool(_model_keys(values) - (OF_THE_ENCODER if task.takes_encoder() else set()))


def _is_about_encoder(values: dict[str, Any]) -> bool:
    """Say whether a planned task's settings suppose an encoder, and name no other model."""
    if values.keys() & {"model", "model.name", "model.backbone"}:
        return False
    task = values.get("task", "classification")
    return task in ("classification", "multilabel", "regression") and bool(
        values.keys() & {"model.encoder", "model.frozen", "model.pooling"}
    )


def _for_recipe(recipe: str, asked: str, values: dict[str, Any]) -> dict[str, Any]:
    """Return the values with which a recipe keeps the privacy of the one that was asked for."""
    values = dict(values)
    if asked == "secure":
        values["methods"] = [*_names(values, "methods"), "secure_sum"]
    if recipe == "private_head" and "dp_sgd.epsilon" in values:
        values["private_head.epsilon"] = values.pop("dp_sgd.epsilon")
    return values


def _is_planned(key: str) -> bool:
    section = key.partition(".")[0]
    return key == "data.image_size" or section in (*PLANNED_SECTIONS, *part_names(METHODS))


def _document(values: dict[str, Any], base: Config | None) -> dict[str, Any]:
    values = dict(values)
    choices = {group: _preset(group, values.pop(group)) for group in GROUPS if group in values}
    document = _from_presets(choices) if base is None else _from_base(base, choices)
    _change_methods(document, _names(values, "methods"), _names(values, "without"))
    for key, value in values.items():
        _assign(document, key, value)
    if values.get("model.backbone") == PRETRAINED:
        _assign(document, "model.frozen", values.get("model.frozen", False))
        _assign(document, "model.encoder", values.get("model.encoder", CONVOLUTIONAL_ENCODER))
    for name in document["methods"]:
        for key, value in method_options_type(name).implies.items():
            _assign(document, key, value, replace=False)
    return document


def _sound(document: dict[str, Any]) -> Config:
    config = config_with_plugins(document)
    config = _with_known_parts(config, model_chosen="name" in document.get("model", {}))
    require_sound(config)
    return config


def overrides_for(config: Config) -> list[str]:
    """Return overrides that compose this config: its presets, and what differs from them."""
    choices = {"recipe": config.recipe}
    if _from_presets(choices)["task"] != config.task:
        choices["task"] = config.task
    if _from_presets(choices).get("model", {}).get("name", _model_for(config)) != config.model.name:
        choices["model"] = config.model.name
    plain = _from_presets(choices)
    plain.setdefault("model", {})["name"] = config.model.name
    added = [name for name in config.methods if name not in plain["methods"]]
    removed = [name for name in plain["methods"] if name not in config.methods]
    _change_methods(plain, added, removed)
    usual, own = dict(leaves(config_with_plugins(plain).to_document())), config.to_document()
    own["model"]["resolved"] = None
    # Left unsaid, these would follow other settings, and not their defaults.
    implied = {key for method in config.methods.values() for key in method.implies}
    implied |= OF_THE_ENCODER if config.model.backbone == PRETRAINED else set()
    changed = {k: value for k, value in leaves(own) if value != usual.get(k) or k in implied}
    lists = {"methods": added, "without": removed}
    values = choices | changed | {key: each for key, each in lists.items() if each}
    if config.plan_around is None:
        is_settled = _has_plan(config.recipe, config.task)
        return as_overrides(values | ({"plan_around": None} if is_settled else {}))
    # Whatever is said of a planned key binds the plan, so only the user's own words are repeated.
    values = {key: each for key, each in values.items() if not _is_planned(key)}
    if config.data.path:
        values["sites.levels"] = own["sites"]["levels"]
        values["data.sites_per_domain"] = own["data"]["sites_per_domain"]
    values.pop("plan_around", None)
    return [*as_overrides(values), *config.plan_around]


def _preset(group: str, name: Any) -> str:
    known = [*preset_names(group), *_added(group)]
    if name not in known:
        raise InputError(f"Unknown {group} '{name}'. {suggest(str(name), known)}")
    return str(name)


def _added(group: str) -> list[str]:
    return list(added_parts(PLUGIN_GROUPS[group])) if group in PLUGIN_GROUPS else []


def _composition(choices: dict[str, str]) -> dict[str, Any]:
    """A plug-in's task or model has no preset of its own."""
    own = {group: name for group, name in choices.items() if name in _added(group)}
    presets = {group: name for group, name in choices.items() if group not in own}
    presets |= {"task": "base/plugin"} if "task" in own else {}
    document = deepcopy(_composed(*(f"{group}={name}" for group, name in presets.items())))
    if "model" in own:
        document.setdefault("model", {})["name"] = own["model"]
    document.setdefault("task", own.get("task"))
    if choices.get("task", document["task"]) != document["task"]:
        raise InputError(
            f"recipe={choices['recipe']} is for task={document['task']}. Leave task out, or "
            "choose another recipe."
        )
    return document


def _from_presets(choices: dict[str, str]) -> dict[str, Any]:
    document = _composition(choices)
    models = task_options_type(document["task"]).models
    if models and "name" not in document.get("model", {}):
        return _from_presets(choices | {"model": models[0]})
    # A task amends any recipe's list, which Hydra could only replace.
    changes = document.pop("task_methods", {})
    listed = dict.fromkeys([*document["methods"], *changes.get("add", ())])
    document["methods"] = [name for name in listed if name not in changes.get("drop", ())]
    return document


@cache
def _composed(*choices: str) -> dict[str, Any]:
    with initialize_config_dir(str(CONF), version_base=None):
        composed = compose("config", list(choices))
    return cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))


def _from_base(base: Config, choices: dict[str, str]) -> dict[str, Any]:
    if choices.get("recipe", base.recipe) != base.recipe:
        raise InputError(
            f"The config was made from recipe={base.recipe}, which cannot be changed afterwards. "
            "Change its methods with methods=[...] and without=[...], or start from the recipe."
        )
    document = base.to_document()
    if choices.get("task", base.task) != base.task:
        raise InputError(
            f"The config was made for task={base.task}, which cannot be changed afterwards. "
            "Start a new run, without --config, --from or --resume."
        )
    if choices.get("model", base.model.name) != base.model.name:
        preset = _composition({"model": choices["model"]})["model"]
        document["model"] |= {"backbone": None, **preset}
    return document


def _names(values: dict[str, Any], key: str) -> list[str]:
    names = values.pop(key, [])
    return [str(name) for name in (names if isinstance(names, list) else [names])]


def _change_methods(document: dict[str, Any], added: list[str], removed: list[str]) -> None:
    methods = list(dict.fromkeys([*document.get("methods", []), *added]))
    for name in dict.fromkeys(removed):
        if name not in methods:
            raise InputError(
                f"without=[{name}]: the run has no such method. {suggest(name, methods)}"
            )
        methods.remove(name)
    for unused in set(part_names(METHODS)) - set(methods):
        document.pop(unused, None)
    document["methods"] = methods


def _assign(document: dict[str, Any], key: str, value: Any, *, replace: bool = True) -> None:
    *sections, name = key.split(".")
    for section in sections:
        document = document.setdefault(section, {})
        if not isinstance(document, dict):
            raise InputError(f"Unknown key '{key}': '{section}' is a value, not a group of keys.")
    if replace or name not in document:
        document[name] = value


def _with_known_parts(config: Config, model_chosen: bool) -> Config:
    _preset("task", config.task)
    if model_chosen:
        _preset("model", config.model.name)
        return config
    model = config.model.model_copy(update={"name": _model_for(config)})
    return config.model_copy(update={"model": model})


def _model_for(config: Config) -> str:
    return "small_cnn" if config.data.image_size <= LARGEST_SMALL_CNN_IMAGE else "resnet18"


def with_encoder(config: Config) -> Config:
    """Return the config with `model.resolved` filled in, and put the weights in the store."""
    from fedwild.encoders import store

    model, size = config.model, config.data.image_size
    if model.backbone_name != PRETRAINED:
        return config
    known, pooling = model.resolved, model.pooling
    wanted = model.encoder, size, pooling == "token_and_patches", pooling == "stripes"
    if (
        known
        and (known.source, known.image_size, known.joins_patches, known.in_stripes) == wanted
        and store.holds(known)
    ):
        return config
    from fedwild.encoders.checkpoints import prepare

    model = model.model_copy(update={"resolved": prepare(*wanted)})
    config = config.model_copy(update={"model": model})
    require_sound(config)
    return config
