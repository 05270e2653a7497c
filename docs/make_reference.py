"""Prints docs/config.md from the code: python docs/make_reference.py > docs/config.md"""

import json
from collections.abc import Iterator

from pydantic import BaseModel

from fedwild.channels import CORE_CHANNELS, ChannelSpec
from fedwild.config.schema import Config
from fedwild.config.validation import dotted_keys
from fedwild.discovery import part_names
from fedwild.methods import card_type

HEAD = """\
# Config reference

`docs/make_reference.py` generates this page from the code. The defaults are the code's own; a
recipe in `conf/recipe/` may set others. A run's `config.yaml` has every value that it used.

Besides these keys, `methods=[a,b]` adds methods to the recipe, `without=[a,b]` removes some, and
`model=NAME` chooses the model. [Methods](methods.md) explains what each method does.
"""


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
    yield from [""] * bool(specs)


def reference() -> str:
    lines = [HEAD, "## Every run\n", *key_table(Config), *channel_list(CORE_CHANNELS)]
    for name in part_names("fedwild.methods"):
        card = card_type(name)
        lines += [f"## `{name}`\n", card.summary() + f" ({card.source}.)" * bool(card.source), ""]
        lines += [*key_table(card, name), *channel_list(card().sends())]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
