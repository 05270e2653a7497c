"""Composes the config of a run, which may build on that of a finished one."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedwild.config.schema import Config, Trait
from fedwild.config.validation import InvalidSetting
from fedwild.data.options import DataOptions
from fedwild.discovery import PLUGIN_SUFFIX
from fedwild.errors import InputError
from fedwild.planning.compose import compose_config
from fedwild.planning.overrides import as_overrides, layered, parse_overrides
from fedwild.plugins.loading import config_with_plugins, load_plugins, named_in
from fedwild.runs.folder import RULES_OF_0_1_0, RunFolder, read_config_file, with_its_data_rules

QUOTES = ("'", '"')
KEPT_UNDER_ANOTHER_RECIPE = ("seed", "plugins", "classes", "data", "model", "sites")


def starting_from(run: str | Path) -> str:
    """Return the override that names a parent run, whatever characters its path has."""
    text = str(run)
    # An override's value is plain text unless it is quoted or `null`.
    return f"start_from={'./' * (text == 'null' or text.startswith(QUOTES))}{text}"


def with_config_file(path: Path, overrides: Sequence[str]) -> tuple[list[str], Config | None]:
    """Return the overrides and the base that `--config` makes.

    A stored config is whole. The keys of any other file are overrides, before those given.
    """
    document = read_config_file(path)
    if not isinstance(document.get("methods", []), list):
        raise InputError(
            f"In {path}, methods is not a list. Write `methods: [a, b]`, or remove it."
        )
    given = parse_overrides(overrides)
    if not document.keys() >= {"format", "methods"}:
        # As parsed, since a key's text may spell another key.
        _require_named(path, parse_overrides(own := as_overrides(document)), given)
        return layered(own, overrides), None
    _require_named(path, {"plugins": named_in(document)}, given)
    if "plugins" in given:
        document["plugins"] = load_plugins(named_in(given))
    if document.get("start_from"):
        document = with_its_data_rules(document)  # It goes on with its parent's images.
    return list(overrides), config_with_plugins(document)


def config_to_resume(folder: RunFolder, overrides: Sequence[str]) -> Config:
    """Return a run's stored config, which may need a plug-in that the overrides name."""
    load_plugins(named_in(parse_overrides(overrides)))
    return folder.config_to_resume()


def config_to_simulate(
    overrides: Sequence[str], out: Path | None, base: Config | None = None, *, resume: bool
) -> Config:
    """Return the config of a new simulation, or of the one in `out` that is to go on."""
    if resume and out and base is None:
        base = config_to_resume(RunFolder(out), overrides)
    return config_for(overrides, base)


def config_for(overrides: Sequence[str], base: Config | None = None) -> Config:
    """Return what the overrides make of `base`, else of the `start_from` run, else of a recipe.

    A stored engine is left behind: 0.1.0 stored `flower`, which opens a port, without being asked.
    """
    given = parse_overrides(overrides)
    if base is None and given.get("start_from"):
        load_plugins(named_in(given))
        base = _inherited(_parent_config(given["start_from"]), given)
    try:
        config = compose_config(overrides, base and base.without_engine())
    except InvalidSetting:
        raise
    except InputError:
        # Settings for another task may be unsound in classification, which is tried first.
        if base or "task" in given or not (task := _other_task(given.get("data.path"))):
            raise
        return compose_config([f"task={task}", *overrides])
    if config.start_from is None:
        return _with_whole_domains(config, overrides) if base is None else config
    data = config.data
    if data.seed is None:
        # Another seed or rule would deal the parent's training images out for testing.
        before = _parent_config(config.start_from)
        kept = [key for key in RULES_OF_0_1_0 if f"data.{key}" not in given]
        rules = {key: getattr(before.data, key) for key in kept}
        data = data.model_copy(update={"seed": before.data_seed, **rules})
    parent = RunFolder(Path(config.start_from))
    return config.model_copy(update={"start_from": str(parent.path), "data": data})


def _other_task(path: str | None) -> str | None:
    if path is None:
        return None
    from fedwild.tasks.recognition import CLASSIFICATION, task_of

    return task if (task := task_of(str(path), DataOptions())) != CLASSIFICATION else None


def _with_whole_domains(config: Config, overrides: Sequence[str]) -> Config:
    """A plan halves the domains for secure sums, which three or more of them do not need."""
    config, given = with_task_of_data(config, overrides), parse_overrides(overrides)
    is_halved = config.plan_around is not None and config.providers(Trait.MASKS_SUMS)
    if not (is_halved and config.data.path) or "data.sites_per_domain" in given:
        return config
    from fedwild.data.cache import cache_root

    reader = config.task_options.reader()
    listing = reader.list_as_set(config.data.path, config.data, cache_root())
    domains = sum(bool(each.entries) for each in listing.domains.values())
    if domains - bool(config.data.holdout) < config.methods["secure_sum"].min_sites:
        return config
    return config.model_copy(
        update={"data": config.data.model_copy(update={"sites_per_domain": 1})}
    )


def with_task_of_data(config: Config, overrides: Sequence[str]) -> Config:
    """Return the config that the overrides make for the task that their data shows."""
    if "task" in parse_overrides(overrides) or config.task != "classification":
        return config
    if config.data.path is None:
        return config
    from fedwild.tasks.recognition import task_of

    task = task_of(config.data.path, config.data)
    return config if task == config.task else compose_config([f"task={task}", *overrides])


def _require_named(path: Path, settings: dict[str, Any], given: dict[str, Any]) -> None:
    """Raise InputError for what would run code on a file's word alone."""
    entries = named_in(settings)
    if "plugins" not in given and any(each.endswith(PLUGIN_SUFFIX) for each in entries):
        # A run that came from elsewhere has its own copies beside its config.
        copies = {each: RunFolder(path.parent).plugins_folder / Path(each).name for each in entries}
        found = [e if Path(e).exists() or not c.is_file() else str(c) for e, c in copies.items()]
        raise InputError(
            f"{path} names plug-in files, which are code. Read them, and if you trust them, add "
            f"this to the command:\n{shlex.join(as_overrides({'plugins': found}))}"
        )
    if "ray_address" not in given and (address := settings.get("ray_address")):
        raise InputError(
            f"{path} names a Ray cluster, which can run code on this machine. If you trust it, add "
            f"this to the command:\n{shlex.quote(f'ray_address={address}')}"
        )


def _parent_config(path: str) -> Config:
    folder = RunFolder(Path(path))
    if (status := folder.whole_summary()["status"]) != "completed":
        raise InputError(
            f"Cannot start from {folder.path}: its status is '{status}'. Finish it with "
            "`fedwild run --resume --out` and that folder."
        )
    return folder.config()


def _inherited(parent: Config, given: dict[str, Any]) -> Config:
    if (recipe := given.get("recipe", parent.recipe)) == parent.recipe:
        return parent
    kept = {key: getattr(parent, key) for key in KEPT_UNDER_ANOTHER_RECIPE}
    # Features that were learnt without labels are there to be used in another task.
    task = given.get("task") if parent.task_options.is_pretraining else parent.task
    fresh = compose_config([f"recipe={recipe}", *([f"task={task}"] if task else [])])
    if fresh.task == parent.task:
        kept["task_options"] = parent.task_options
    return fresh.model_copy(update=kept)
