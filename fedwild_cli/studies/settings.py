"""The configs of a study's runs, and how two of them differ.

A run's `config.yaml`, given with `--config`, stands for the run's recipe and the settings that it
changed. Another recipe, from `--recipes` or a variant, gets those same changes. The file's `engine`
is ignored, and `fedwild holdout` ignores its `data.holdout` too.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from fedwild.config.schema import Config
from fedwild.config.validation import InvalidSetting
from fedwild.errors import InputError
from fedwild.planning.compose import compose_config, overrides_for
from fedwild.planning.overrides import key_of, layered, names_in, value_of
from fedwild.runs.folder import MAY_CHANGE_ON_RESUME
from server_app.launching import with_config_file, with_task_of_data
from server_app.settings import by_dotted_keys


def study_config(*layers: Sequence[str]) -> Config:
    """Return the config of a study's run. Each layer of overrides wins over those before it."""
    overrides: list[str] = []
    for layer in layers:
        # A method that is taken out takes the options that it was given with it.
        gone = tuple(f"{name}." for name in names_in("without", layer))
        overrides = layered(
            [each for each in overrides if not key_of(each).startswith(gone)], layer
        )
    if value_of("start_from", overrides):
        raise InputError(
            "A study cannot use start_from: that run may have seen the images that are scored. "
            "Drop it."
        )
    return with_task_of_data(compose_config(overrides), overrides)


def require_valid(shared: Sequence[str]) -> None:
    """Refuse at once a wrong key or value. A variant may yet mend any other fault."""
    try:
        compose_config(shared)
    except InputError as error:
        if isinstance(error, InvalidSetting):
            raise


def with_settings_in(
    file: Path | None, given: Sequence[str], ignored: Collection[str] = ()
) -> list[str]:
    """Return the overrides that a `--config` file stands for, less some keys, then those given."""
    trusted = [each for each in given if key_of(each) in ("plugins", "ray_address")]
    overrides, whole = with_config_file(file, trusted) if file else ([], None)
    own = overrides_for(whole.without_engine()) if whole else overrides
    return layered([each for each in own if key_of(each) not in {"engine", *ignored}], given)


def flat_settings(config: Config) -> dict[str, Any]:
    """Return every setting by its dotted key."""
    return by_dotted_keys(config.to_document())


def changes(before: dict[str, Any], after: dict[str, Any], ignored: Collection[str] = ()) -> str:
    """Name the flat settings that differ and can change a result. Empty if there are none."""
    return "; ".join(
        f"{key} was {before[key]!r} and is now {after[key]!r}"
        for key in before
        if key in after and before[key] != after[key]
        if key not in MAY_CHANGE_ON_RESUME and key not in ignored
    )
