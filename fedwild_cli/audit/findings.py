"""The facts in a site's state folder. Nothing here writes to it."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedwild.errors import InputError
from fedwild.privacy import egress
from fedwild.privacy.ledger import Account, account_files, every_ledger_is_lost
from fedwild.storage import Damaged

UNCOVERED = ("none", "masked")


@dataclass(frozen=True)
class Traffic:
    """The totals of some of the log's lines."""

    releases: int
    bytes: int
    first: str
    last: str
    simulated: bool


@dataclass(frozen=True)
class Channel:
    """One kind of information, sent under one kind of protection."""

    name: str
    protection: str
    description: str
    traffic: Traffic


@dataclass(frozen=True)
class Findings:
    """What a site's records say, and what is wrong with them."""

    site: str
    log: egress.Verification
    accounts: list[Account]
    log_problems: list[str]
    ledger_problems: list[str]
    channels: list[Channel]
    runs: dict[str, Traffic]

    @property
    def problems(self) -> list[str]:
        """Every fault found."""
        return self.log_problems + self.ledger_problems

    @property
    def bytes(self) -> int:
        """The size of all that was sent."""
        return sum(run.bytes for run in self.runs.values())

    @property
    def not_covered_by_dp(self) -> list[str]:
        """The channels that depend on the site's records and had no DP noise, at least once."""
        return sorted({each.name for each in self.channels if each.protection in UNCOVERED})

    @property
    def simulated(self) -> bool:
        """Whether any of it comes from a simulation, whose noise is not secret."""
        simulated_runs = any(run.simulated for run in self.runs.values())
        return simulated_runs or any(account.simulated for account in self.accounts)

    @property
    def epsilon_spent(self) -> float | None:
        """The sum over data sets, since one person may be in several. None if it is unknown."""
        return None if self.ledger_problems else sum((each.epsilon for each in self.accounts), 0.0)

    @property
    def head_hash(self) -> str | None:
        """The last line's hash, which vouches for all before it. None unless the log is intact."""
        return self.log.records[-1]["hash"] if self.log.records and not self.log_problems else None

    def as_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        budget_keys = ("dataset", "epsilon", "budget", "delta", "debits", "simulated", "runs")
        return {
            "format": 1,
            "intact": not self.problems,
            "epsilon_spent": self.epsilon_spent,
            "delta": None if self.ledger_problems else sum(each.delta for each in self.accounts),
            "releases": len(self.log.records),
            "bytes": self.bytes,
            "not_covered_by_dp": self.not_covered_by_dp,
            "problems": self.problems,
            "simulated": self.simulated,
            "head_hash": self.head_hash,
            "budgets": [{key: getattr(each, key) for key in budget_keys} for each in self.accounts],
            "channels": [asdict(each) for each in self.channels],
            "runs": {name: asdict(traffic) for name, traffic in self.runs.items()},
        }


def examine(state_dir: Path, noted_hash: str | None = None) -> Findings:
    """Verify and sum up a site's state. `noted_hash` is a head hash from an earlier audit."""
    _require_site_state(state_dir)
    log = egress.verify(state_dir)
    log_problems = [log.problem] if log.problem else []
    if noted_hash and all(record["hash"] != noted_hash for record in log.records):
        log_problems.append(
            "no line has the hash that was noted down, so the log was rewritten or cut since "
            "then, or the hash is mistyped or another site's"
        )
    accounts, ledger_problems = _read_accounts(state_dir)
    channels = [
        Channel(name, protection, records[-1]["description"], _traffic(records))
        for (name, protection), records in _grouped(log, "channel", "protection").items()
    ]
    runs = {run: _traffic(records) for (run,), records in _grouped(log, "run").items()}
    site = state_dir.resolve().name
    return Findings(site, log, accounts, log_problems, ledger_problems, channels, runs)


def _read_accounts(state_dir: Path) -> tuple[list[Account], list[str]]:
    if every_ledger_is_lost(state_dir):
        return [], ["the log shows releases that cost privacy budget, but the ledger was deleted"]
    accounts, problems = [], []
    for file in account_files(state_dir):
        try:
            if account := file.read():
                accounts.append(account)
        except Damaged as damage:
            problems.append(f"{damage} ({file.path.relative_to(state_dir)})")
    return sorted(accounts, key=lambda account: account.dataset), problems


def _grouped(log: egress.Verification, *keys: str) -> dict[tuple[str, ...], list[dict[str, Any]]]:
    groups = defaultdict(list)
    for record in log.records:
        groups[tuple(record[key] for key in keys)].append(record)
    return groups


def _traffic(records: list[dict[str, Any]]) -> Traffic:
    times = [record["time"] for record in records]
    size = sum(record["bytes"] for record in records)
    simulated = any(record["simulated"] for record in records)
    return Traffic(len(records), size, min(times), max(times), simulated)


def _is_site_state(folder: Path) -> bool:
    names = (egress.LOG, egress.HEAD, egress.MARKER)
    return any((folder / name).exists() for name in names) or bool(account_files(folder))


def _require_site_state(folder: Path) -> None:
    if not folder.is_dir():
        raise InputError(f"'{folder}' is not a folder. Give the folder that holds {egress.LOG}.")
    if _is_site_state(folder):
        return
    nearby = [*folder.glob("*/"), *folder.glob("sites/*/")]
    if sites := sorted(each for each in nearby if _is_site_state(each)):
        names = ", ".join(site.name for site in sites[:12]) + (", ..." if len(sites) > 12 else "")
        raise InputError(
            f"'{folder}' is not one site's state, but holds that of {names}. "
            f"Audit one at a time, as in: fedwild audit {sites[0]}"
        )
    raise InputError(
        f"'{folder}' is not a site's state: it has no {egress.LOG} and no budget ledger. "
        "A site has these once it has sent something; in a simulation, under RUN/sites/NAME."
    )
