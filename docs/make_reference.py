"""Writes docs/reference/ from the code: python docs/make_reference.py [PAGE.md...]

This file only arranges. To change a page's text, change the docstring, help text, field
description, preset or constant that it comes from.
"""

import ast
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import mean
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer
import yaml
from pydantic import BaseModel

import fedwild
import strategies
from client_app.policy import ALWAYS_PERMITTED, Policy, SecureSumPolicy, possible_channels
from fedwild.api import FinishedRun
from fedwild.config.schema import Config, Need, method_options_type, task_names, task_options_type
from fedwild.config.validation import dotted_keys
from fedwild.data import limits
from fedwild.data.files import MOST_NESTED
from fedwild.data.formats import PILLOW_FORMATS
from fedwild.data.intensity import HOUNSFIELD_LEVELS, HOUNSFIELD_UNITS
from fedwild.discovery import part_names
from fedwild.errors import InputError
from fedwild.installation import ROOT
from fedwild.messages import channels
from fedwild.messages.channels import CORE_CHANNELS, ChannelSpec
from fedwild.planning.compose import compose_config, preset_summaries
from fedwild.plugins.contracts import HOOKS
from fedwild.runs import summary
from fedwild.runs.folder import MAY_CHANGE_ON_RESUME
from fedwild.tasks.clouds.reader import MAX_CLOUD_BYTES
from fedwild.tasks.metric_names import IN_ONE_TASK, METRICS, task_metrics
from fedwild.training.task import load_task
from fedwild.trust.corruptions import CORRUPTIONS
from fedwild_cli.commands.catalog import NO_GAIN
from fedwild_cli.home_results import HomeResult, home_results, shows_no_gain
from fedwild_cli.main import app
from fedwild_cli.studies.search_space import PRESETS
from server_app.report.sections import SECTIONS

Lines = Iterator[str]
FOLDER = Path(__file__).with_name("reference")
TASKS = task_names()
METHODS = part_names("fedwild.methods")
OF_FEDAVG = set(compose_config(["recipe=fedavg"]).methods)
SETTINGS = {
    "`dapperfl.prune_at=server`": (["dapperfl"], "dapperfl.prune_at=server"),
    "pruning without a neck": (["dapperfl"], "model.neck=null"),
    "a frozen encoder": ([], "model=pretrained"),
}

# Each heading, or command, with the modules whose docstrings describe it.
DATA = {
    "Sources": "sources",
    "Class folders": "sources.folders",
    "Manifests": "sources.manifest sources.tables",
    "Columns": "sources.columns",
    "Findings and numbers": "sources.targets",
    "Public data sets": "sources.presets sources.hub",
    "The demo": "demo",
    "What is reported": "findings",
    "Groups": "groups",
    "Near-duplicates": "near_duplicates",
    "Splits": "splits balanced",
    "Simulated sites": "assignment",
}
ANNOTATIONS = {
    "Boxes": "tasks.boxes.reader",
    "YOLO": "tasks.boxes.yolo",
    "Shapes": "data.annotated.shape_files",
    "Joints": "tasks.joints.reader tasks.joints.people",
    "Faults in boxes and joints": "tasks.boxes.annotations data.annotated.frames",
    "Masks and maps": "tasks.maps.folders",
    "Mask values": "tasks.maps.legend tasks.maps.values",
    "Class names and groups": "tasks.maps.sidecars",
    "Depth and other maps": "tasks.maps.quantities",
    "Faults in masks and maps": "tasks.maps.listing",
    "Faces and people": "tasks.identities.reader",
    "Volumes with classes": "tasks.volume_classes.reader",
    "Point clouds": "tasks.clouds.reader tasks.clouds.shape",
}
SCORING = {
    "How the task is recognised": "recognition",
    "Predictions": "describer",
    "Clinical figures": "evidence",
    "Findings": "findings.task",
    "Detection": "boxes.task",
    "Masks and maps": "maps.task",
    "Pose": "joints.task",
    "Faces and people": "identities.task",
    "The margin": "fedwild.trust.risk",
}
PRIVACY = {
    "Sample images": "tasks.samples",
    "The egress log": "privacy.egress",
    "The ledger": "privacy.ledger",
    "Noise": "privacy.noise privacy.device_noise",
    "Descriptors": "privacy.descriptor",
    "DP-SGD": "privacy.private_optimizer privacy.fitness",
    "Secure sums": "privacy.masking privacy.masks",
}
PLUGINS = {
    "Plug-ins": "plugins.contracts plugins.parts",
    "Plug-in models": "plugins.model",
    "Plug-in data sets": "data.sources.datasets",
    "Which plug-ins are loaded": "plugins.loading",
}
COMMANDS = {
    "run": "commands.run launch.simulation launch.deployment launch.flower_run",
    "inspect": "fedwild.data.survey inspection.sheet inspection.consortium",
    "predict": "predicting",
    "evaluate": "commands.evaluate used_images fedwild.data.used",
    "holdout": "studies.holdout studies.settings studies.holdout_scores",
    "tune": "studies.tune studies.search_space",
    "report": "reports",
    "recalibrate": "commands.recalibrate",
    "monitor": "monitoring.local fedwild.monitoring.arrivals fedwild.monitoring.state "
    "monitoring.federated fedwild.monitoring.monitor",
    "export": "exporting.bundle exporting.graph exporting.level exporting.volumes",
    "causal": "fedwild.causal.site_table fedwild.causal.scatter fedwild.causal.structure "
    "fedwild.causal.instruments",
    "cache": "fedwild.data.cache commands.cache",
    "provision": "provisioning.kits provisioning.changes provisioning.services",
    "keygen": "provisioning.keys",
    "serve": "serving.app_runner serving.proxies serving.fleet_proxy",
    "doctor": "commands.doctor",
    "status": "status",
    "runs": "commands.queue",
}
COMMANDS_LISTS = {
    "run": {"May change on `--resume`": MAY_CHANGE_ON_RESUME},
    "evaluate": {"Corruptions": CORRUPTIONS},
    "tune": {f"`--preset {name}`": ranges for name, ranges in PRESETS.items()},
}


def code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(head: list[str], rows: Iterable[Iterable[object]]) -> Lines:
    yield f"| {' | '.join(head)} |"
    yield "|---" * len(head) + "|"
    yield from (f"| {' | '.join(map(str, row))} |" for row in rows)
    yield ""


def source_of(module: str) -> tuple[Path, ast.Module]:
    path = Path(find_spec(module).origin)
    return path, ast.parse(path.read_text("utf-8"))


def described(modules: str, package: str = "fedwild") -> Lines:
    """Yield each module's docstring. Its first line, which is for programmers, names the source."""
    for name in modules.split():
        path, tree = source_of(name if name.startswith("fedwild.") else f"{package}.{name}")
        first, _, body = ast.get_docstring(tree).partition("\n\n")
        if not body:
            raise ValueError(f"The docstring of {path} has nothing for the reference.")
        yield from (f"<!-- {path.relative_to(ROOT).as_posix()}: {first} -->\n", body, "")


def sections(headings: dict[str, str], package: str = "fedwild") -> Lines:
    for heading, modules in headings.items():
        yield f"## {heading}\n"
        yield from described(modules, package)


def key_rows(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for key, field in dotted_keys(model, prefix).items():
        if field.description:
            default = "" if field.is_required() else json.dumps(field.default).strip('"')
            is_choice = get_origin(field.annotation) is Literal
            choices = [each for each in get_args(field.annotation) if is_choice]
            is_listed = all(f"`{c}`" in field.description or c == field.default for c in choices)
            meaning = field.description + ("" if is_listed else f" One of {code(choices)}.")
            yield f"`{key}`", f"`{default}`" if default else "Required", meaning


def key_table(rows: Iterable[tuple[str, str, str]]) -> Lines:
    if rows := list(rows):
        yield from table(["Key", "Default", "Meaning"], rows)


def option_row(option: Any, context: typer.Context) -> tuple[str, str]:
    function = inspect.unwrap(context.command.callback)
    declared = get_type_hints(function, include_extras=True)[option.name]
    value = "" if getattr(option, "is_flag", False) else option.make_metavar(context)
    names = [*option.opts, *option.secondary_opts] if option.param_type_name == "option" else []
    meaning = get_args(declared)[-1].help
    if value and option.default is not None and not option.required:
        meaning += f" Default: `{getattr(option.default, 'value', option.default)}`."
    usage = f"{', '.join(names)} {value}".strip().replace("|", ",")
    return f"`{usage}`", meaning + " Required." * bool(names and option.required)


def commands() -> Lines:
    yield from described("main", "fedwild_cli")
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        context = typer.Context(command)
        title = f"fedwild {name}".strip()
        yield f"## {title}\n"
        yield f"    {' '.join([title, *command.collect_usage_pieces(context)])}\n"
        yield inspect.cleandoc(command.help) + "\n"
        yield from table(["Argument", "Meaning"], (option_row(p, context) for p in command.params))
        yield from described(COMMANDS.get(name, ""), "fedwild_cli")
        for label, items in COMMANDS_LISTS.get(name, {}).items():
            yield f"{label}: {code(items)}.\n"


def config() -> Lines:
    yield "These are the code's defaults. A [recipe](recipes.md) or a plan may set others.\n"
    yield from key_table(key_rows(Config))
    yield "## Tasks' own keys\n"
    yield from key_table(row for task in TASKS for row in key_rows(task_options_type(task), task))
    yield "Each method's own keys are on its [card](method-cards.md).\n"


def recipes() -> Lines:
    yield "## Recipes\n"
    rows = (
        (f"`{name}`", text, code(compose_config([f"recipe={name}"]).methods))
        for name, text in preset_summaries("recipe").items()
    )
    yield from table(["`recipe=`", "What it is", "Its methods, before any plan"], rows)
    yield "## Models\n"
    rows = ((f"`{name}`", text) for name, text in preset_summaries("model").items())
    yield from table(["`model=`", "What it is"], rows)


def limit_row(name: str, value: int) -> tuple[str, str]:
    units = {"TiB": 40, "GiB": 30, "MiB": 20} if name.endswith("_BYTES") else {}
    whole = (f"{value >> bits:,} {unit}" for unit, bits in units.items() if not value % (1 << bits))
    return f"`{name}`", next(whole, f"{value:,}")


def images() -> Lines:
    yield from sections({"Formats": "data.formats data.raster"})
    rows = ((name, code(suffixes.split())) for name, suffixes in PILLOW_FORMATS.items())
    yield from table(["Picture format", "Suffixes"], rows)
    yield from sections({"Size": "data.decoding", "Intensity": "data.intensity"})
    head = ["Hounsfield units", *map(str, HOUNSFIELD_UNITS)]
    yield from table(head, [["Level", *HOUNSFIELD_LEVELS]])
    yield from sections({"Bands": "data.tiff", "Limits": "data.files"})
    yield f"{limits.__doc__}\n"
    values = {name: value for name, value in vars(limits).items() if name.isupper()}
    values |= {"MOST_NESTED": MOST_NESTED, "MAX_CLOUD_BYTES": MAX_CLOUD_BYTES}
    yield from table(["Constant", "Limit"], (limit_row(*each) for each in values.items()))


def task_row(name: str, text: str) -> tuple[str, ...]:
    has_no_loss = Need.NO_LOSS in task_options_type(name)().meets()
    recipe = "recipe=byol" if has_no_loss else "recipe=default"
    plain, own = compose_config([recipe]), compose_config([recipe, f"task={name}"])
    task = load_task(own, ["a", "b"])
    metrics = task_metrics([dict.fromkeys(task.metrics(task.empty_metric_state()), 0)])
    others = [each for each in metrics if each != task.headline and each in METRICS]
    changes = {
        "Adds": [each for each in own.methods if each not in plain.methods],
        "Drops": [each for each in plain.methods if each not in own.methods],
    }
    return (
        f"`{name}`",
        text,
        code(own.task_options.models) or "Any classifier's",
        f"`{task.headline}`",
        code(others),
        " ".join(f"{verb} {code(names)}." for verb, names in changes.items() if names),
    )


def tasks() -> Lines:
    head = ["`task=`", "Learns", "Models, the default first", "Headline", "Other metrics"]
    rows = (task_row(name, text) for name, text in preset_summaries("task").items())
    yield from table([*head, "Changes to the recipe"], rows)
    yield from sections(SCORING, "fedwild.tasks")
    yield "## Metrics\n"
    named = {f"`{name}`": metric for name, metric in METRICS.items()}
    named |= {f"`{name}` in `{task}`": metric for (task, name), metric in IN_ONE_TASK.items()}
    rows = ((name, metric.title, metric.meaning) for name, metric in named.items())
    yield from table(["Key", "Name", "Meaning"], rows)
    yield "## Methods by task\n"
    yield "A pair with a letter is refused before training, for the reason that the letter gives.\n"
    yield from task_matrix()


@cache
def unmet_need(task: str, method: str) -> Need | None:
    """Return why a method is refused, at the options that the task gives it."""
    try:
        compose_config([f"task={task}", "recipe=fedavg", f"methods=[{method}]"])
    except InputError as refusal:
        return next((need for need in Need if need.value in str(refusal)), None)
    return None


def task_matrix() -> Lines:
    letters = dict(zip(Need, "abcdefghijklmnop", strict=False))
    columns: dict[tuple[Need | None, ...], list[str]] = {}
    for task in TASKS:
        columns.setdefault(tuple(unmet_need(task, n) for n in METHODS), []).append(task)
    rows: dict[tuple[str, ...], list[str]] = {}
    for name, *unmet in zip(METHODS, *columns, strict=True):
        rows.setdefault(tuple(letters.get(need, "yes") for need in unmet), []).append(name)
    ordered = sorted(rows, key=lambda cells: -cells.count("yes"))
    head = ["Methods", *map(code, columns.values())]
    yield from table(head, ([code(rows[cells]), *cells] for cells in ordered))
    yield from (f"- **{letter}**: {need.value}." for need, letter in letters.items())
    yield ""


TASK_FOR = {
    Need.TARGETS: ("task=multitask", "multitask.targets=[depth,normals]"),
    Need.NO_LOSS: ("task=representation",),
    Need.NUMBER: ("task=regression",),
    Need.OBJECTS: ("task=segmentation",),
    Need.PLACES: ("task=segmentation",),
    Need.PEOPLE: ("task=reid",),
}


@cache
def is_sound(methods: frozenset[str], *overrides: str) -> bool:
    needs = {need for name in methods for need in method_options_type(name).task_needs}
    if task := next((each for need, each in TASK_FOR.items() if need in needs), None):
        methods |= {"mahalanobis"} if "calibration" in methods else set()
        overrides = (*task, *overrides)
    if "lora" in methods:
        overrides = ("model=pretrained", *overrides)
    if methods & {"private_head", "whitening"}:
        overrides = ("rounds=0", *overrides)
    usual = OF_FEDAVG | ({"random_geometry"} if "whitening" in methods else set())
    unwanted = sorted(usual - methods)
    chosen = [f"methods=[{','.join(sorted(methods))}]", f"without=[{','.join(unwanted)}]"]
    try:
        return bool(compose_config(["recipe=fedavg", *chosen, *overrides]))
    except InputError:
        return False


@cache
def with_needs(name: str) -> frozenset[str]:
    """Return the method, with the one other that it cannot do without, if there is one."""
    return next(filter(is_sound, (frozenset({name, other}) for other in (name, *METHODS))))


def exclusions(name: str) -> Lines:
    own = with_needs(name)
    yield from (f"`{other}`" for other in METHODS if not is_sound(own | with_needs(other)))
    for label, (methods, override) in SETTINGS.items():
        if not is_sound(own | set(methods), override):
            yield label


def card_text(name: str) -> Lines:
    method = method_options_type(name)
    yield from (f"## `{name}`\n", inspect.cleandoc(method.__doc__ or ""), "")
    yield from key_table(key_rows(method, name))
    yield from [f"- Source: {method.source}."] * bool(method.source)
    yield from [f"-{NO_GAIN}"] * shows_no_gain(name)
    for spec in method().sends():
        yield f"- Sends `{spec.name}`{' (optional)' * spec.optional}: {spec.description}."
    yield from ["- Sends nothing of its own."] * (not method().sends())
    yield from (f"- Needs `{other}`." for other in with_needs(name) - {name})
    excluded = list(exclusions(name))
    if len(excluded) > len(METHODS) / 2:
        others = [f"`{other}`" for other in METHODS if other != name]
        yield f"- Can be combined only with {', '.join(e for e in others if e not in excluded)}."
    elif excluded:
        yield f"- Cannot be combined with {', '.join(excluded)}."
    yield ""


def method_cards() -> Lines:
    yield "Each pair of methods was tried at its default options. Others may lift a refusal."
    yield "[What each method gains](method-gains.md) says when to use it.\n"
    for name in METHODS:
        yield from card_text(name)


def gain_cells(result: HomeResult) -> list[str]:
    gain, seeds = f"{mean(result.gains):+.1f}".replace("-", "−"), len(result.gains)
    gain += f" ± {result.noise:.1f}" if seeds > 1 else ", one seed"
    return [
        f"{result.setting}: {result.figure}",
        f"{mean(result.scores):.1f}",
        f"{mean(result.baseline):.1f}, {result.against}",
        f"**{gain}**" if result.shows_gain else gain + " (price)" * (result.aim == "price"),
    ]


def method_gains() -> Lines:
    notes, rows = yaml.safe_load(FOLDER.with_name("method_notes.yaml").read_bytes()), []
    for name in METHODS:
        when, published = (*notes[name], "")[:2]
        first, *others = (gain_cells(each) for each in home_results() if each.method == name)
        rows.append([f"[`{name}`](method-cards.md#{name})", when, *first, published])
        rows += (["", "", *each, ""] for each in others)
    yield "[Choose a method](../methods.md#how-the-gains-were-measured) explains the columns.\n"
    yield from table(
        ["Method", "Use it when", "Test", "Score", "Baseline", "Gain", "Published"], rows
    )


def all_channels() -> dict[str, tuple[ChannelSpec, list[str]]]:
    """Return each channel by name, with the methods that add it."""
    core = [*CORE_CHANNELS, *(c for c in vars(channels).values() if isinstance(c, ChannelSpec))]
    found: dict[str, tuple[ChannelSpec, list[str]]] = {spec.name: (spec, []) for spec in core}
    for name in METHODS:
        for spec in possible_channels(name):
            found.setdefault(spec.name, (spec, []))[1].append(name)
    return dict(sorted(found.items()))


def channel_row(spec: ChannelSpec, methods: list[str]) -> tuple[str, ...]:
    notes = {
        "always permitted": spec.name in ALWAYS_PERMITTED,
        "optional": spec.optional,
        "opt-in": spec.opt_in,
        "summed": spec.summed,
    }
    kind = ", ".join(note for note, holds in notes.items() if holds)
    return f"`{spec.name}`", spec.description, code(methods), kind


def privacy() -> Lines:
    yield "## Policy keys\n"
    yield inspect.cleandoc(Policy.__doc__) + "\n"
    yield from key_table([*key_rows(Policy), *key_rows(SecureSumPolicy, "secure_sum")])
    yield "## Channels\n"
    yield "A run does without an *optional* channel if it is barred. A policy must name an *opt-in*"
    yield "one. Secure sums mask the *summed* ones.\n"
    rows = (channel_row(*each) for each in all_channels().values())
    yield from table(["Channel", "Holds", "Added by", "Kind"], rows)
    yield from sections(PRIVACY)


def signature(name: str, function: Callable[..., Any]) -> str:
    """Return how it is called, without the types."""
    whole = inspect.signature(function)
    given = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    return f"{name}{whole.replace(parameters=given, return_annotation=whole.empty)}"


def public_object(name: str, value: Any, members: Iterable[str] = ()) -> Lines:
    is_called = inspect.isfunction(value) or name.startswith("strategies.")
    yield f"### {name}\n"
    if is_called:
        yield f"    {signature(name, value)}\n"
    yield inspect.getdoc(value) + "\n"
    for member in members:
        found = getattr(value, member)
        called = signature(member, found) if inspect.isfunction(found) else member
        yield f"**`{called}`**: {inspect.getdoc(found)}\n"


def python() -> Lines:
    yield "## Runs\n"
    for name in ("run", "load", "FedWildError", "InputError"):
        yield from public_object(f"fedwild.{name}", getattr(fedwild, name))
    yield from public_object("A loaded run", FinishedRun, ("predict", "summary", "tables"))
    yield from sections(PLUGINS)
    yield "## Base classes\n"
    for name in ("Method", "Aggregation", "Workflow", "Round", "Selector", "Task"):
        part = getattr(fedwild, name)
        own = [key for key in vars(part) if not key.startswith("_")]
        hooks = [key for key in own if key in HOOKS or name in ("Round", "Selector")]
        yield from public_object(f"fedwild.{name}", part, hooks)
    yield "## Flower strategies\n"
    for name, members in (("GroupDRO", "connect finish"), ("FOOGD", "score_model")):
        yield from public_object(f"strategies.{name}", getattr(strategies, name), members.split())
    yield from public_object("strategies.DapperFL", strategies.DapperFL, ["prune"])


def summary_and_report() -> Lines:
    yield "[Read a run's results](../how-to/read-results.md) says what the main keys mean.\n"
    records = [n for n in source_of(summary.__name__)[1].body if isinstance(n, ast.ClassDef)]
    for record in reversed(records):
        yield f"## {record.name}\n"
        yield from filter(None, [ast.get_docstring(record)])
        bases = [name for name in map(ast.unparse, record.bases) if name != "TypedDict"]
        yield from (f"It also has the keys of [{base}](#{base.lower()})." for base in bases)
        yield ""
        rows = []
        for key in (each for each in record.body if isinstance(each, ast.AnnAssign)):
            kind = ast.unparse(key.annotation).replace(" | ", " or ")
            inner = re.fullmatch(r"NotRequired\[(.*)\]", kind)
            rows.append((f"`{key.target.id}`", f"`{inner[1] if inner else kind}`", not inner))
        yield from table(["Key", "Type", "Always there"], ((*r[:2], "Yes" * r[2]) for r in rows))
    yield "## The report's sections\n"
    yield from (f"1. {title}" for title in dict.fromkeys(title for _, title, _ in SECTIONS))
    yield ""


PAGES: dict[str, tuple[str, Callable[[], Lines]]] = {
    "commands.md": ("Commands", commands),
    "config.md": ("Config keys", config),
    "recipes.md": ("Recipes and models", recipes),
    "method-gains.md": ("What each method gains", method_gains),
    "method-cards.md": ("Method cards", method_cards),
    "tasks.md": ("Tasks and metrics", tasks),
    "data.md": ("Folders, tables and splits", lambda: sections(DATA, "fedwild.data")),
    "images.md": ("Image files and limits", images),
    "annotations.md": ("Boxes, joints, masks, people and clouds", lambda: sections(ANNOTATIONS)),
    "privacy.md": ("Policy, channels and privacy mechanisms", privacy),
    "summary.md": ("summary.json and the report", summary_and_report),
    "python.md": ("Python", python),
}


def page(name: str) -> str:
    """Return the text of a page of the reference."""
    title, lines = PAGES[name]
    note = "<!-- docs/make_reference.py generates this page from the code. Do not edit it. -->\n"
    return "\n".join([f"# {title}\n", note, *lines()])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or PAGES:
        (FOLDER / name).write_text(page(name), "utf-8")
