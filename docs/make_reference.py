"""Writes config.md, method-cards.md and task-matrix.md: python docs/make_reference.py"""

import inspect
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from fedwild.config.schema import Config, Need, method_options_type, task_names, task_options_type
from fedwild.config.validation import dotted_keys
from fedwild.discovery import part_names
from fedwild.errors import InputError
from fedwild.messages.channels import CORE_CHANNELS, ChannelSpec
from fedwild.planning.compose import compose_config

CONFIG_HEAD = """\
# Config reference

`docs/make_reference.py` generates this page from the code. The defaults are the code's own; a
recipe in `conf/recipe/` may set others. A run's `config.yaml` has every value that it used.

Besides these keys, `methods=[a,b]` adds methods to the recipe, `without=[a,b]` removes some, and
`model=NAME` chooses the model. Each method's own keys are on its [card](method-cards.md).
"""
CARDS_HEAD = """\
# Method cards

`docs/make_reference.py` generates this page from the code. What a method cannot be combined with is
found by trying each pair at its default options, and other options may lift it: `recipe=pretrained`
has `foogd` without its augmentation. The refusal gives the reason and a remedy.
[Generalization](generalization.md#every-method) has what each one gains and costs.
"""
MATRIX_HEAD = """\
# Methods by task

`docs/make_reference.py` generates this page from the code, at each task's default options. A pair
with a letter is refused before training, for the reason that the letter gives. [Tasks](tasks.md)
says what a method means in each task, and which ones a task adds to a recipe or drops from it.
"""
TASKS = task_names()
METHODS = part_names("fedwild.methods")
OF_FEDAVG = set(compose_config(["recipe=fedavg"]).methods)
SETTINGS = {
    "`dapperfl.prune_at=server`": (["dapperfl"], "dapperfl.prune_at=server"),
    "pruning without a neck": (["dapperfl"], "model.neck=null"),
    "a frozen encoder": ([], "model=pretrained"),
}


def key_table(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    fields = {key: each for key, each in dotted_keys(model, prefix).items() if each.description}
    if fields:
        yield from ("| Key | Default | Meaning |", "|---|---|---|")
        for key, field in fields.items():
            default = json.dumps(field.default).strip('"')
            yield f"| `{key}` | `{default}` | {field.description} |"
        yield ""


def channel_list(specs: tuple[ChannelSpec, ...]) -> Iterator[str]:
    for spec in specs:
        yield f"- Sends `{spec.name}`{' (optional)' * spec.optional}: {spec.description}."


@cache
def is_sound(methods: frozenset[str], *overrides: str) -> bool:
    if any(Need.TARGETS in method_options_type(name).task_needs for name in methods):
        methods |= {"mahalanobis"} if "calibration" in methods else set()
        overrides = ("task=multitask", "multitask.targets=[depth,normals]", *overrides)
    elif any(Need.NO_LOSS in method_options_type(name).task_needs for name in methods):
        methods |= {"mahalanobis"} if "calibration" in methods else set()
        overrides = ("task=representation", *overrides)
    elif any(Need.NUMBER in method_options_type(name).task_needs for name in methods):
        methods |= {"mahalanobis"} if "calibration" in methods else set()
        overrides = ("task=regression", *overrides)
    if "lora" in methods:
        overrides = ("model=pretrained", *overrides)
    if "private_head" in methods:
        overrides = ("rounds=0", *overrides)
    unwanted = sorted(OF_FEDAVG - methods)
    chosen = [f"methods=[{','.join(sorted(methods))}]", f"without=[{','.join(unwanted)}]"]
    try:
        return bool(compose_config(["recipe=fedavg", *chosen, *overrides]))
    except InputError:
        return False


@cache
def with_needs(name: str) -> frozenset[str]:
    """Return the method, with the one other that it cannot do without, if there is one."""
    return next(filter(is_sound, (frozenset({name, other}) for other in (name, *METHODS))))


def exclusions(name: str) -> Iterator[str]:
    own = with_needs(name)
    yield from (f"`{other}`" for other in METHODS if not is_sound(own | with_needs(other)))
    for label, (methods, override) in SETTINGS.items():
        if not is_sound(own | set(methods), override):
            yield label


def card_text(name: str) -> Iterator[str]:
    method = method_options_type(name)
    yield from (f"## `{name}`\n", inspect.cleandoc(method.__doc__ or ""), "")
    yield from key_table(method, name)
    yield from [f"- Source: {method.source}."] * bool(method.source)
    yield from (
        channel_list(method().sends()) if method().sends() else ["- Sends nothing of its own."]
    )
    yield from (f"- Needs `{other}`." for other in with_needs(name) - {name})
    excluded = list(exclusions(name))
    if len(excluded) > len(METHODS) / 2:
        others = [f"`{other}`" for other in METHODS if other != name]
        yield f"- Can be combined only with {', '.join(e for e in others if e not in excluded)}."
    elif excluded:
        yield f"- Cannot be combined with {', '.join(excluded)}."
    yield ""


@cache
def unmet_need(task: str, method: str) -> Need | None:
    """Return why a method is refused, at the options that the task gives it."""
    try:
        compose_config([f"task={task}", "recipe=fedavg", f"methods=[{method}]"])
    except InputError as refusal:
        return next((need for need in Need if need.value in str(refusal)), None)
    return None


def task_matrix() -> Iterator[str]:
    letters = dict(zip(Need, "abcdefgh", strict=False))
    columns: dict[tuple[Need | None, ...], list[str]] = {}
    for task in TASKS:
        columns.setdefault(tuple(unmet_need(task, n) for n in METHODS), []).append(f"`{task}`")
    rows: dict[tuple[str, ...], list[str]] = {}
    for name, *unmet in zip(METHODS, *columns, strict=True):
        rows.setdefault(tuple(letters.get(need, "yes") for need in unmet), []).append(f"`{name}`")
    yield f"| Methods | {' | '.join(map(', '.join, columns.values()))} |"
    yield "|---" * (len(columns) + 1) + "|"
    for cells in sorted(rows, key=lambda cells: -cells.count("yes")):
        yield f"| {', '.join(rows[cells])} | {' | '.join(cells)} |"
    yield ""
    yield from (f"- **{letter}**: {need.value}." for need, letter in letters.items())
    yield ""


def pages() -> dict[str, str]:
    own = [line for task in TASKS for line in key_table(task_options_type(task), task)]
    config = [
        CONFIG_HEAD,
        *key_table(Config),
        "## Tasks' own keys\n",
        *own,
        "## What every run sends\n",
    ]
    cards = [line for name in METHODS for line in card_text(name)]
    return {
        "config.md": "\n".join([*config, *channel_list(CORE_CHANNELS), ""]),
        "task-matrix.md": "\n".join([MATRIX_HEAD, *task_matrix()]),
        "method-cards.md": "\n".join([CARDS_HEAD, *cards]),
    }


if __name__ == "__main__":
    for page, text in pages().items():
        Path(__file__).with_name(page).write_text(text)
