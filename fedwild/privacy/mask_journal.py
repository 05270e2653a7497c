"""What a site must remember about secure sums, whatever the server asks and however it restarts."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from fedwild.errors import Refusal
from fedwild.privacy import sealed
from fedwild.privacy.keystream import KEY_BYTES
from fedwild.privacy.masks import SumLabel


@dataclass(frozen=True)
class Upload:
    """What identifies an upload: its members, and hashes of its terms and of its values."""

    members: list[str]
    terms: str
    values: str
    question: str
    """What was asked, in whichever attempt."""
    origin: str
    """The values before any weighting. Empty if they say nothing."""
    shares: str


class MaskJournal:
    """Keeps two promises on disk, each stored before anything that depends on it is returned.

    A label masks one upload only. And seeds are revealed for one member set only: with one
    question per (run, round, step), and with one list of shares per identical values. So no two
    such sums can be subtracted.
    """

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "secure_sum"

    def seed_for(self, label: SumLabel, upload: Upload) -> bytes:
        """Return the upload's self-mask seed: a new one, or the same again for an exact retry."""
        with self._locked():
            self._check_members(label, upload)
            if (earlier := self._recall(label)) is None:
                seed = os.urandom(KEY_BYTES)
                record = {"upload": asdict(upload), "seed": seed.hex()}
                sealed.write(self._upload_path(label), record, mode=0o600)
                return seed
            if earlier[0] != upload:
                raise Refusal(
                    f"This site already masked other values, or for other members, in "
                    f"{_named(label)}. A mask is never used twice: use a new attempt number."
                )
            return earlier[1]

    def reveal(self, label: SumLabel) -> bytes:
        """Commit for good to the upload's members, and return its seed."""
        with self._locked():
            if (earlier := self._recall(label)) is None:
                raise Refusal(f"This site masked nothing in {_named(label)}. Ask for that first.")
            upload, seed = earlier
            self._check_members(label, upload)
            for path, terms in self._commitments(label, upload).values():
                sealed.write(path, {"members": upload.members, "terms": terms}, mode=0o600)
            return seed

    def _check_members(self, label: SumLabel, upload: Upload) -> None:
        for subject, (path, terms) in self._commitments(label, upload).items():
            record = sealed.read(path, "a commitment", ["members"])
            if record and (record["members"], record.get("terms", "")) != (upload.members, terms):
                raise Refusal(
                    f"This site already opened {subject} in a sum over "
                    f"{', '.join(record['members'])}. A second sum with other sites, shares or "
                    "inputs could expose one of them. Use the same ones, or start a new run with "
                    "another seed."
                )

    def _commitments(self, label: SumLabel, upload: Upload) -> dict[str, tuple[Path, str]]:
        step = self._path("sum", label.run, label.round, label.step)
        commitments = {f"round {label.round}'s '{label.step}'": (step, upload.question)}
        if upload.origin:
            commitments["the very same values"] = self._path("values", upload.origin), upload.shares
        return commitments

    def _recall(self, label: SumLabel) -> tuple[Upload, bytes] | None:
        record = sealed.read(self._upload_path(label), "an upload's record", ["upload", "seed"])
        if record is None:
            return None
        return Upload(**record["upload"]), bytes.fromhex(record["seed"])

    def _upload_path(self, label: SumLabel) -> Path:
        return self._path("upload", label.run, label.round, label.step, label.attempt)

    def _path(self, kind: str, *identity: str | int) -> Path:
        # Hashed, because the server chooses these names.
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        return self._folder / f"{kind}-{digest[:32]}.json"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        sealed.make_folder(self._folder)
        try:
            with FileLock(self._folder / ".lock"):
                yield
        except sealed.Damaged as damage:
            raise Refusal(
                f"This site cannot join the secure sum safely: {damage}. Its administrator "
                "should make and register new keys, and then clear its secure-sum records."
            ) from None


def _named(label: SumLabel) -> str:
    return f"attempt {label.attempt} at round {label.round}'s '{label.step}'"
