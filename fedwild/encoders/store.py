"""Encoders' weights on disk, each named by the digest of its file."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from fedwild import cache_folder
from fedwild.config.sections import ModelOptions, ResolvedEncoder
from fedwild.data.cache import cache_root
from fedwild.errors import InputError
from fedwild.storage import write_atomically

RUN_FILE = "encoder.safetensors"
METADATA = {"fedwild": '{"format": 1}'}
"""One key, because safetensors writes several in an order that would vary the digest."""


def file_of(digest: str, cache: Path | None = None) -> Path:
    """Return where a cache, by default the user's, keeps an encoder."""
    return (cache or cache_root()) / "encoders" / f"{digest}.safetensors"


def holds(encoder: ResolvedEncoder, cache: Path | None = None) -> bool:
    """Say whether the encoder is in the cache."""
    return file_of(encoder.digest, cache).exists()


def digest_of(content: bytes) -> str:
    """Return the name of an encoder's file."""
    return hashlib.sha256(content).hexdigest()


def put(content: bytes, cache: Path | None = None) -> str:
    """Keep an encoder's file, and return its digest."""
    path = file_of(digest := digest_of(content), cache)
    cache_folder.use(cache or cache_root(), path)
    write_atomically(path, content, mode=0o600)
    return digest


def read(encoder: ResolvedEncoder, cache: Path | None = None) -> bytes:
    """Return an encoder's file."""
    path = file_of(encoder.digest, cache)
    return _checked(path, encoder, "Delete it if it is there, and run the command again.")


def copy_into_run(model: ModelOptions, run: Path, cache: Path | None = None) -> None:
    """Make a run folder whole: its model file lacks a frozen encoder's weights."""
    (run / RUN_FILE).unlink(missing_ok=True)  # That of a first model, which this one replaces.
    if encoder := model.frozen_encoder:
        content = read(encoder, cache)
        # A link, where one can be made, lets the many runs of a study share one copy.
        with suppress(OSError):
            os.link(file_of(encoder.digest, cache), run / RUN_FILE)
            return
        write_atomically(run / RUN_FILE, content)


def take_from_run(model: ModelOptions, run: Path) -> None:
    """Make a run's frozen encoder available on this machine."""
    if (encoder := model.frozen_encoder) and not holds(encoder):
        put(_checked(run / RUN_FILE, encoder, "Restore it from a copy of the run."))


def _checked(path: Path, encoder: ResolvedEncoder, remedy: str) -> bytes:
    with suppress(FileNotFoundError):
        if digest_of(content := path.read_bytes()) == encoder.digest:
            return content
    raise InputError(f"The encoder {path} is missing or damaged. {remedy}")
