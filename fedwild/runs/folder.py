"""A run's folder: its files, and the rule that nothing overwrites a finished run."""

import json
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, cast

import yaml
from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from fedwild.config.schema import Config
from fedwild.documents import UniqueKeyLoader, leaves
from fedwild.errors import InputError
from fedwild.locks import is_locked
from fedwild.plugins.loading import config_with_plugins, load_stored, store_copies
from fedwild.runs.summary import Summary
from fedwild.storage import private_folder, write_atomically, write_json

FORMAT = 1
MAY_CHANGE_ON_RESUME = (
    "engine",
    "plugins",
    "privacy.budget",
    "ray_address",
    "report.samples",
    "round.deadline",
    "round.patience",
    "round.quorum",
    "sites.expected",
    "sites.policy",
    "sites.send_samples",
    "trackers",
    "workers",
)
LOCK_PATIENCE = 20
"""Seconds to wait for a killed run's processes to go."""


class RunFolder:
    """The paths and the JSON and YAML files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.config_file = self.path / "config.yaml"
        self.plan_file = self.path / "plan.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.summary_file = self.path / "summary.json"
        self.model_file = self.path / "model.safetensors"
        self.guard_file = self.path / "guard.safetensors"
        self.report_file = self.path / "report.html"
        self.own_results_file = self.path / "results.json"
        """Beside the shared model that a deployed site keeps: its figures on the site's images."""
        self.samples_file = self.path / "samples.json"
        self.checkpoint_file = self.path / "checkpoint.bin"
        self.sites_folder = self.path / "sites"
        self.levels_folder = self.path / "levels"
        """The sites' state for each narrower export, whose own folder is copied to devices."""
        self.models_folder = self.path / "models"
        self.plugins_folder = self.path / "plugins"
        self._lock_file = self.path / ".lock"

    @classmethod
    def named_by_time(cls, kind: str) -> "RunFolder":
        """Return a folder under `runs/` that no other run or study has."""
        return cls(Path("runs") / f"{datetime.now():%Y%m%d-%H%M%S}-{kind}-{uuid.uuid4().hex[:4]}")

    def require_fit_for(self, config: Config, *, resume: bool) -> None:
        """Raise InputError unless a run with this config may start, or go on, here."""
        if resume:
            self._require_same_config(config)
        else:
            self._require_free()

    def _require_free(self) -> None:
        if self.summary_file.exists():
            status = (summary := self.summary())["status"]
            is_void = status == "failed" or (status != "completed" and not self._has_begun())
            if is_void and "run" in summary and not self.metrics_file.exists():
                return  # It finished no round, so there is nothing to lose.
            finished = status == "completed"
            remedy = "" if finished else " Add --resume to continue it."
            state = "a finished" if finished else "an unfinished"
            raise InputError(f"{self.path} holds {state} run.{remedy} For a new run, change --out.")
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a new or empty folder.")
        if self.path.exists() and any(
            not each.name.startswith(".") for each in self.path.iterdir()
        ):
            raise InputError(f"{self.path} is not empty. Give --out a new or empty folder.")

    def _require_same_config(self, config: Config) -> None:
        stored = self.config_to_resume()
        before, after = (dict(leaves(each.to_document())) for each in (stored, config))
        changes = [
            f"{key} was {before[key]!r} and is now {after[key]!r}"
            for key in before
            if key in after and before[key] != after[key] and key not in MAY_CHANGE_ON_RESUME
        ]
        if changes:
            raise InputError(
                f"Cannot resume with a changed config: {'; '.join(changes)}. "
                "Leave the overrides out, or start a new run."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if need be, and keep other servers and other users out of it."""
        own = ["*"] if self.summary_file.exists() else []
        with ExitStack() as stack:
            try:
                stack.enter_context(private_folder(self.path, *own))
                stack.enter_context(FileLock(self._lock_file).acquire(timeout=LOCK_PATIENCE))
            except Timeout:
                raise InputError(f"A run is still writing to {self.path}. Stop it first.") from None
            except OSError as error:
                raise InputError(
                    f"Cannot write to {self.path}: {error.strerror}. Change --out."
                ) from None
            for partial in self.path.glob(".*.tmp"):
                partial.unlink()
            yield

    def config(self) -> Config:
        """Return the run's config."""
        return self.config_from(read_config_file(self.config_file))

    def config_from(self, stored: dict[str, Any]) -> Config:
        """Return the config that one of the run's files holds, whichever release wrote it."""
        return config_with_plugins(_with_its_norm(with_its_data_rules(stored)), self.load_plugins)

    def load_plugins(self, entries: list[str]) -> list[str]:
        """Load the plug-ins that the run names, if the user trusts them."""
        return load_stored(entries, self.plugins_folder)

    def config_to_resume(self) -> Config:
        """Return the config of a run that is to go on."""
        self.summary()
        if not self._has_begun():
            raise InputError(
                f"{self.path} has no config.yaml, so there is nothing to resume. If its run was "
                "stopped as it began, give the first command again, without --resume."
            )
        return self.config_as_asked()

    def config_as_asked(self) -> Config:
        """Return the run's config as it was before any plan."""
        return self.config_from(self.plan()["asked"]) if self.plan_file.exists() else self.config()

    def plan(self) -> dict[str, Any]:
        """Return the plan's `choices`, and its configs: `asked`, `config` and any `first`."""
        try:
            plan: dict[str, Any] = json.loads(self.plan_file.read_bytes())
            require_format(plan["format"], self.plan_file)
            return {key: plan[key] for key in ("choices", "asked", "config", "first")}
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.plan_file} is damaged. Restore it from a copy.") from None

    def _has_begun(self) -> bool:
        return self.config_file.exists() or self.checkpoint_file.exists()

    def write_config(self, config: Config) -> None:
        """Store the resolved config."""
        text = yaml.safe_dump(config.to_document(), sort_keys=False, allow_unicode=True)
        store_copies(config.plugins, self.plugins_folder)
        write_atomically(self.config_file, text.encode())

    def summary(self) -> dict[str, Any]:
        """Return the summary, which exists from the run's start.

        A server that is killed cannot say so, but its lock goes with it.
        """
        # In this order, or a run that finishes in between would seem interrupted.
        was_locked = is_locked(self._lock_file)
        summary = self._stored_summary()
        if summary.get("status") == "running" and not (was_locked or is_locked(self._lock_file)):
            summary["status"] = "interrupted"
        return summary

    def whole_summary(self) -> dict[str, Any]:
        """Return the summary, unless the folder holds a model without the run that made it."""
        if (summary := self.summary()).get("model_only"):
            raise InputError(
                f"{self.path} holds a model that a site or a cluster keeps, and not its run. It "
                "serves `fedwild predict`, `evaluate`, `export` and `fedwild.load`. For anything "
                "else, give the run's own folder."
            )
        return summary

    def results(self) -> Summary:
        """Return the summary of a finished run, or raise InputError."""
        summary = self.whole_summary()
        if "study" in summary:
            raise InputError(
                f"{self.path} is a study, not a run. Give one or more of the runs inside it."
            )
        if summary.get("status") == "running":
            raise InputError(f"The run in {self.path} is still training. Wait for it to finish.")
        if summary.get("status") != "completed":
            raise InputError(
                f"{self.path} holds an unfinished run, which has no results yet. "
                "Finish it with `fedwild run --resume --out RUN`."
            )
        try:
            TypeAdapter(Summary).validate_python(summary)
            fault = "" if summary["sites"] else "sites"
        except ValidationError as error:
            fault = ".".join(map(str, error.errors()[0]["loc"]))
        if fault:
            raise InputError(
                f"{self.summary_file} is damaged at '{fault}'. Restore it from a copy."
            )
        return cast(Summary, summary)  # Not pydantic's copy, which lacks the keys of plug-ins.

    def note_interruption(self) -> None:
        """Put it in the file too, for other programs, if the run's server is gone."""
        if not self.summary_file.exists():
            return
        with suppress(InputError, OSError), FileLock(self._lock_file, timeout=0, mode=0o600):
            if (summary := self._stored_summary()).get("status") == "running":
                write_json(self.summary_file, summary | {"status": "interrupted"})

    def _stored_summary(self) -> dict[str, Any]:
        try:
            summary: dict[str, Any] = json.loads(self.summary_file.read_bytes())
            version = summary["format"]
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{self.path} is not a run: it has no summary.json. Give the folder that "
                "`fedwild run` wrote."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.summary_file} is damaged. Restore it from a copy.") from None
        require_format(version, self.summary_file)
        return summary

    def write_summary(self, run: str, status: str, **contents: Any) -> None:
        """Replace the summary."""
        write_json(self.summary_file, {"format": FORMAT, "status": status, "run": run, **contents})

    def metrics(self) -> list[dict[str, Any]]:
        """Return each round's line, without the fragment that a crash may have left."""
        text = self.metrics_file.read_text("utf-8") if self.metrics_file.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]


class _ConfigLoader(UniqueKeyLoader):
    """A line that was left blank must not lift a budget or a holdout."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, value in node.value:
            if value.value == "" and not value.style:
                raise yaml.YAMLError(
                    f"'{key.value}', on line {key.start_mark.line + 1}, has no value. Give one, "
                    "write null, or delete the line."
                )
        return super().construct_mapping(node, deep)


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the settings, not yet validated, in a YAML file such as a run's `config.yaml`."""
    try:
        document = yaml.load(path.read_bytes(), _ConfigLoader)
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. For a run, give {path / 'config.yaml'}.") from None
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f" at line {mark.line + 1}" if mark else ""
        text = " ".join(str(problem).split())
        raise InputError(f"{path} is not valid YAML{where}: {text}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a config. Write a key on each line, as in `rounds: 5`.")
    require_format(document.get("format", FORMAT), path)
    return document


RULES_OF_0_1_0 = {"split_rule": "balanced", "aspect": "stretch", "intensity": "per_file"}


def with_its_data_rules(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored config with the rules that decoded and divided its images."""
    data = stored.get("data", {})
    return stored | {"data": RULES_OF_0_1_0 | data} if isinstance(data, dict) else stored


def _with_its_norm(stored: dict[str, Any]) -> dict[str, Any]:
    """In 0.1.0, `model.norm` did not reach into a plug-in."""
    model = stored.get("model")
    if stored.get("plugins") and isinstance(model, dict) and model.get("norm") == "group":
        return stored | {"model": {"keeps_own_norm": True} | model}
    return stored


def require_format(version: object, path: Path) -> None:
    """Raise InputError for a file that a later release wrote."""
    if version != FORMAT:
        raise InputError(
            f"{path} has format {version!r}, and this release reads {FORMAT}. Upgrade."
        )
