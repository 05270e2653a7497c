"""A site's lifetime privacy budget for one data set, across rounds, restarts and runs."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from filelock import FileLock

from fedwild.errors import InputError, Refusal
from fedwild.privacy import sealed
from fedwild.privacy.account import Account, AccountFile, KeptOutput
from fedwild.privacy.accounting import Mechanism, check_delta, epsilon_of, merge
from fedwild.storage import write_atomically

# Counted by purpose, so that every round's update does not push out a one-off descriptor.
KEPT_PER_PURPOSE = 4
KEPT_IN_ALL = 32


class Ledger:
    """Debits each DP release before it can be sent, and refuses those beyond `budget`.

    Epsilon is stated at the smallest delta under which anything was ever released. A larger
    delta later on would make the same spending look smaller, so it has no effect.
    `simulated` marks a simulation, whose noise is not secret; the account remembers it for good.
    """

    def __init__(
        self,
        state_dir: Path,
        dataset: str,
        *,
        budget: float | None,
        delta: float,
        simulated: bool = False,
    ) -> None:
        check_delta(delta)
        if budget is not None and not 0 <= budget < math.inf:
            raise InputError(f"A privacy budget must be an epsilon of 0 or more, not {budget}.")
        self._unspent = Account(dataset, delta, budget, simulated=simulated)
        self._file = AccountFile.of(state_dir, dataset)
        self._outputs = self._file.path.with_suffix(".outputs")

    def spent(self) -> float:
        """Return the epsilon spent so far. Raises Refusal if the ledger is damaged."""
        return self._load().epsilon

    def stated_delta(self) -> float:
        """Return the delta at which `spent` holds, which may be below the one asked for."""
        return self._load().delta

    def check(self, planned: Sequence[Mechanism]) -> None:
        """Raise Refusal unless `planned` fits in what is left. Reserves nothing."""
        account = self._load()
        if account.budget is not None:
            _charged(account, planned)

    def release(
        self,
        key: str,
        purpose: str,
        mechanisms: Sequence[Mechanism],
        produce: Callable[[], bytes],
        *,
        run: str,
    ) -> bytes:
        """Return what `produce` makes, once `mechanisms` are durably debited for it.

        A recent request with the same key, purpose and mechanisms gets the same bytes for free,
        whatever its run. If `produce` raises, nothing is debited and nothing may be sent.
        """
        request = _digest(
            json.dumps(
                [key, purpose, self._unspent.simulated, list(map(astuple, merge(mechanisms)))]
            ).encode()
        )
        sealed.make_folder(self._outputs)
        with FileLock(self._file.path.with_suffix(".lock")):
            account = self._load()
            if (output := self._kept_output(account, request)) is not None:
                self._file.mark(account)  # The first attempt may have died before doing so.
                return output
            account = _counted(_charged(account, mechanisms), run, purpose)
            output = produce()
            self._commit(account, KeptOutput(request, purpose, _digest(output)), output)
            return output

    def _load(self) -> Account:
        """Return the stored account under this ledger's budget and the stricter delta."""
        own = self._unspent
        try:
            stored = self._file.read() or own
        except sealed.Damaged as damage:
            raise Refusal(
                f"This site cannot tell how much of its privacy budget is spent: {damage}. It "
                "releases nothing until its administrator restores the latest ledger from a backup."
            ) from None
        if own.delta < stored.delta:
            stored = replace(stored, delta=own.delta, epsilon=epsilon_of(stored.history, own.delta))
        return replace(stored, budget=own.budget, simulated=stored.simulated or own.simulated)

    def _kept_output(self, account: Account, request: str) -> bytes | None:
        kept = next((each for each in account.outputs if each.request == request), None)
        if kept is None or not (self._outputs / request).is_file():
            return None
        output = (self._outputs / request).read_bytes()
        return output if _digest(output) == kept.sha256 else None

    def _commit(self, account: Account, new: KeptOutput, output: bytes) -> None:
        """Store the output and then the debit. An output that no debit names is never served."""
        older = [each for each in account.outputs if each.request != new.request]
        kept = _worth_keeping([new, *older])
        write_atomically(self._outputs / new.request, output, mode=0o600)
        self._file.write(replace(account, outputs=kept))
        for path in set(self._outputs.iterdir()) - {self._outputs / each.request for each in kept}:
            path.unlink()


def _charged(account: Account, mechanisms: Sequence[Mechanism]) -> Account:
    """Return the account with `mechanisms` added, or raise Refusal if that passes the budget."""
    if not mechanisms:
        return account
    history = merge([*account.history, *mechanisms])
    epsilon = max(account.epsilon, epsilon_of(history, account.delta))
    if account.budget is not None and epsilon > account.budget:
        raise Refusal(
            f"This site's privacy budget is too small: it has spent epsilon {account.epsilon:.4g} "
            f"of {account.budget:g} (delta {account.delta:g}), and this request would bring "
            f"that to {epsilon:.4g}. Ask for a smaller epsilon, leave the site out, or ask its "
            "privacy officer for a larger budget."
        )
    return replace(account, history=history, epsilon=epsilon)


def _counted(account: Account, run: str, purpose: str) -> Account:
    purposes = Counter(account.runs.get(run, {})) + Counter([purpose])
    return replace(account, debits=account.debits + 1, runs={**account.runs, run: dict(purposes)})


def _worth_keeping(newest_first: list[KeptOutput]) -> tuple[KeptOutput, ...]:
    seen: Counter[str] = Counter()
    kept = []
    for output in newest_first:
        seen[output.purpose] += 1
        if seen[output.purpose] <= KEPT_PER_PURPOSE:
            kept.append(output)
    return tuple(kept[:KEPT_IN_ALL])


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
