"""Settles a simulation's config and checks its data, before any process is started."""

import hashlib
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from fedwild.config.schema import Config, Trait
from fedwild.data.classes import merge_classes
from fedwild.data.demo import DEMO_HOLDOUT
from fedwild.data.files import existing_path
from fedwild.data.groups import title_key
from fedwild.data.sites import simulate
from fedwild.data.sources import absolute_source
from fedwild.errors import InputError, suggest
from fedwild.levels import FULL_LEVEL
from fedwild.planning.rules import likely_image_size
from fedwild.privacy.accounting import epsilon_of
from fedwild.runs.folder import RunFolder
from fedwild.tasks.classes.reader import LabelledImages


@dataclass(frozen=True)
class SimulatedData:
    """What the server knows of a simulation's data."""

    sites: list[str]
    classes: list[str]
    warnings: list[str]
    stamp: str
    side: int
    """The longer side of the first training site's median image."""


def settle(config: Config, folder: RunFolder) -> Config:
    """Return the config with the demo's defaults, and paths that every process reads alike."""
    given = config.data
    if given.path is None and not isinstance(config.task_options.reader(), LabelledImages):
        raise InputError(
            f"The demo is for classification. For task={config.task}, set data.path to a folder "
            f"or zip that holds {config.task_options.reader().layout}."
        )
    data = given.model_copy(
        update={
            "path": given.path and absolute_source(given.path),
            "ood": given.ood and str(existing_path(given.ood)),
            "server_path": given.server_path and absolute_source(given.server_path),
            "holdout": given.holdout or (None if given.path else DEMO_HOLDOUT),
        }
    )
    state = config.sites.state and str(Path(config.sites.state).expanduser().absolute())
    for key, output in (("--out", folder.path), ("sites.state", state)):
        if (
            output
            and data.path
            and Path(output).resolve().is_relative_to(Path(data.path).resolve())
        ):
            raise InputError(
                f"{output} lies inside data.path, where it would be read as data. "
                f"Give {key} a folder outside it."
            )
    sites = config.sites.model_copy(update={"state": state})
    return config.model_copy(update={"data": data, "sites": sites})


def with_site_state(config: Config, folder: RunFolder) -> Config:
    """Return the config that simulated sites get. The stored one stays free of the run's path."""
    sites = config.sites.model_copy(
        update={"state": config.sites.state or str(folder.sites_folder)}
    )
    return config.model_copy(update={"sites": sites})


def check_data(config: Config) -> SimulatedData:
    """Decode and divide the data, or raise InputError for what is wrong with it."""
    _require_accountable_partition(config)
    reader = config.task_options.reader()
    simulation = simulate(config.data, config.data_seed, reader, likely_image_size(config))
    training = [site for site in simulation.sites if not site.held_out]
    require_suitable_sites(config, list(islice(cycle(config.sites.levels), len(training))))
    _require_columns(config.report.by, simulation.columns)
    holders = [*simulation.sites, *filter(None, [simulation.server])]
    stamp = hashlib.sha256("".join(each.fingerprint for each in holders).encode())
    return SimulatedData(
        [site.name for site in simulation.sites],
        merge_classes({site.name: site.classes for site in training}),
        simulation.warnings,
        stamp.hexdigest(),
        training[0].median_side(),
    )


def _require_columns(wanted: list[str], columns: tuple[str, ...]) -> None:
    for title in (each for each in wanted if title_key(each) not in map(title_key, columns)):
        hint = suggest(title, columns) if columns else "Add it to a manifest.csv of the images."
        raise InputError(f"report.by: the data's table has no free column '{title}'. {hint}")


def _require_accountable_partition(config: Config) -> None:
    """Refuse to call a model private where one image can change what many sites hold."""
    data = config.data
    if data.split_rule != "hashed" or not config.providers(Trait.TRAINS_PRIVATELY):
        return
    by_class = data.partition in ("dirichlet", "classes")
    remedies = {
        "data.share_per_site": data.share_per_site and "Use data.max_per_site.",
        "data.attributes": len(data.attributes) > 1 and "Name one attribute.",
        f"data.partition={data.partition}": by_class
        and not config.task_options.reader().labels_images
        and "For this task, use the domain, iid or quantity partition.",
    }
    for setting, remedy in remedies.items():
        if remedy:
            raise InputError(
                f"With {setting}, what a simulated site holds follows from counts over its whole "
                f"domain, which dp_sgd's epsilon cannot account for. {remedy}"
            )


def require_affordable(config: Config, *, simulated: bool) -> None:
    """Raise InputError for epsilons that no noise can meet, or that no simulated site could pay."""
    cost, budget = (
        epsilon_of(config.planned_releases(), config.privacy.delta),
        config.privacy.budget,
    )
    if simulated and budget is not None and cost > budget:
        keys = [
            f"{name}.epsilon"
            for name, method in config.methods.items()
            if method.privatises(config)
        ]
        raise InputError(
            f"This run costs each site epsilon {cost:.3g}, more than privacy.budget={budget:g}. "
            f"Raise the budget, or lower {' or '.join(keys)}."
        )


def require_suitable_sites(config: Config, levels: list[int]) -> None:
    """Raise InputError if training sites of these levels are too few, or too weak, for a method."""
    for name, method in config.methods.items():
        if len(levels) < method.min_sites:
            raise InputError(
                f"{name} needs at least {method.min_sites} training sites, and there are "
                f"{len(levels)}. Add sites, or without=[{name}]."
            )
    needy = [
        name
        for name, method in config.methods.items()
        if Trait.RUNS_FULL_MODEL in method.provides()
    ]
    if needy and not any(map(config.holds_full_model, levels)):
        raise InputError(
            f"{', '.join(needy)} must run the full model at some site, and with server-side "
            f"pruning only level {FULL_LEVEL} sites get it. Add such a site, or "
            f"set {config.providers(Trait.WITHHOLDS_FULL_MODEL)[0]}.prune_at=site."
        )
