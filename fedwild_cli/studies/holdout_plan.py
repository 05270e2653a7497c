"""Which folds a holdout study has: a run for each variant, held-out domain and seed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedwild.config.schema import Config
from fedwild.data.cache import cache_root
from fedwild.data.classes import natural_order
from fedwild.data.demo import demo_data
from fedwild.errors import InputError, suggest
from fedwild.planning.overrides import key_of, layered, value_of
from fedwild.runs.folder import RunFolder
from fedwild_cli.studies.folder import StudyFolder
from fedwild_cli.studies.jobs import Job, has_work, kept_settings, prepare
from fedwild_cli.studies.settings import (
    changes,
    flat_settings,
    study_config,
)
from strategies.sites.simulation import settle

VARIANT_NAME = re.compile(r"\w[\w.+=-]{0,63}")
SET_BY_FOLD = {"seed": "--seeds", "data.holdout": "--domains"}


@dataclass(frozen=True)
class Plan:
    """A checked study. `jobs` is by (variant, domain, seed), in the order of training."""

    variants: dict[str, list[str]]
    baseline: str
    domains: list[str]
    seeds: list[int]
    jobs: dict[tuple[str, str, int], Job]


def plan_folds(
    study: StudyFolder,
    overrides: Sequence[str],
    variants: Mapping[str, Sequence[str]] | None,
    seeds: Sequence[int] | None,
    domains: Sequence[str] | None,
    baseline: str | None,
) -> Plan:
    """Return the plan, or raise InputError for anything that would stop one of its folds."""
    variants = variants or {recipe_in(overrides): []}
    require_distinct_names(list(variants))
    if baseline is not None and baseline not in variants:
        raise InputError(f"--baseline: no variant '{baseline}'. {suggest(baseline, variants)}")
    configs = {name: _config_of(study, name, overrides, own) for name, own in variants.items()}
    first = next(iter(configs.values()))
    chosen = _domains(first, domains)
    seeds = list(dict.fromkeys(seeds or [first.seed]))
    # Variants innermost, so that a study cut short already has pairs to compare.
    folds = [(name, domain, seed) for seed in seeds for domain in chosen for name in configs]
    jobs = prepare(_job(study, configs[name], name, domain, seed) for name, domain, seed in folds)
    return Plan(
        {name: layered(overrides, own) for name, own in variants.items()},
        baseline or next(iter(variants)),
        chosen,
        seeds,
        dict(zip(folds, jobs, strict=True)),
    )


def recipe_in(overrides: Sequence[str]) -> str:
    """Return the recipe that the overrides choose."""
    return str(value_of("recipe", overrides) or Config.model_fields["recipe"].default)


def require_distinct_names(names: Sequence[str]) -> None:
    """Raise InputError unless each name can be a variant's folder, on any file system."""
    for index, name in enumerate(names):
        if not VARIANT_NAME.fullmatch(name):
            raise InputError(
                f"'{name}' cannot name a variant. Use up to 64 letters, digits and _ . + = -"
            )
        if name.casefold() in map(str.casefold, names[:index]):
            raise InputError(f"Two variants are named '{name}'. Rename one.")


def _config_of(study: StudyFolder, name: str, shared: Sequence[str], own: Sequence[str]) -> Config:
    try:
        for key in sorted(SET_BY_FOLD.keys() & set(map(key_of, own))):
            raise InputError(f"it sets {key}, which all variants share. Use {SET_BY_FOLD[key]}.")
        config = study_config(kept_settings(study), shared, own)
    except InputError as error:
        hint = "Overrides go to every variant; give one its own with --variant 'NAME: OVERRIDE'."
        raise InputError(f"Variant {name}: {error}\n{hint}" if own else str(error)) from None
    _require_same_as_earlier_folds(study, name, config)
    return config


def _require_same_as_earlier_folds(study: StudyFolder, name: str, config: Config) -> None:
    """Look at folds of any seed and domain, so that a name never stands for two configs."""
    now = flat_settings(settle(config, study.run(name)))
    folders = (RunFolder(path) for path in sorted(study.run(name).path.glob("*/seed-*")))
    if (earlier := next(filter(has_work, folders), None)) and (
        found := changes(flat_settings(earlier.config_as_asked()), now, SET_BY_FOLD)
    ):
        raise InputError(
            f"{study.path} has folds of '{name}' with another config: {found}. Undo the change, "
            "give it a name of its own with --variant, or change --out."
        )


def _domains(config: Config, asked: Sequence[str] | None) -> list[str]:
    if asked and config.data.holdout:
        raise InputError("--domains and data.holdout both choose the folds. Keep one.")
    reader = config.task_options.reader()
    listing = reader.using(config.data).list(config.data.path or demo_data(), cache_root())
    known = sorted((d.name for d in listing.domains.values() if d.entries), key=natural_order)
    if len(known) < 2:
        raise InputError(
            f"Leaving a domain out needs two domains or more, and the data has {len(known)}. "
            f"Lay it out as <domain>/{reader.layout}, or add a domain column to a manifest."
        )
    chosen = []
    for name in asked or ([config.data.holdout] if config.data.holdout else known):
        if (domain := listing.find(name)) is None:
            raise InputError(f"The data has no domain '{name}'. {suggest(name, known)}")
        chosen.append(domain.name)
    return list(dict.fromkeys(chosen))


def _job(study: StudyFolder, config: Config, name: str, domain: str, seed: int) -> Job:
    data = config.data.model_copy(update={"holdout": domain})
    return Job(
        f"{name}, {domain} unseen, seed {seed}",
        config.model_copy(update={"data": data, "seed": seed}),
        study.run(name, domain, f"seed-{seed}"),
    )
