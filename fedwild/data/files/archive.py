"""Files in a zip, which is read in place and never unpacked."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from fedwild.data import limits
from fedwild.data.files.contract import MISSING, Unreadable, check_size
from fedwild.data.files.names import by_loose_name, loosely
from fedwild.errors import InputError


class Archive:
    """A zip file."""

    def __init__(self, location: Path) -> None:
        self.location = location
        try:
            self._zip = zipfile.ZipFile(location)
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
            raise InputError(
                f"{location} cannot be read as a zip ({error}). Copy or download it again."
            ) from None
        self._members = {_member_path(member): member for member in self._zip.infolist()}
        self._check_members()

    def _check_members(self) -> None:
        unpacked = sum(member.file_size for member in self._members.values())
        plausible = limits.MAX_EXPANSION * self.location.stat().st_size
        limit = min(limits.MAX_UNPACKED_BYTES, max(limits.ALWAYS_UNPACKED_BYTES, plausible))
        if unpacked > limit:
            raise InputError(
                f"{self.location} unpacks to {unpacked:,} bytes, above the limit of "
                f"{limit:,} for a zip of its size. If that is intended, unpack it first."
            )
        for path, member in self._members.items():
            if member.flag_bits & 0x1:
                raise InputError(f"{self.location} has a password. Unpack it first.")
            if ".." in path.split("/"):
                raise InputError(
                    f"{self.location} has an entry that points outside it: {path!r}. "
                    "Make the zip again from the folder that holds the images."
                )

    def walk(self) -> Iterator[str]:
        return (path for path in sorted(self._members) if path)

    def stamp(self, path: str) -> str | None:
        member = self._members.get(path)
        return None if member is None else f"{member.file_size}:{member.CRC}"

    def open(self, path: str, limit: int) -> BinaryIO:
        if (member := self._members.get(path)) is None:
            raise Unreadable(MISSING)
        check_size(member.file_size, limit)
        try:
            with self._zip.open(member) as file:
                return io.BytesIO(file.read(member.file_size + 1))
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError) as error:
            raise Unreadable(f"cannot be unpacked ({error})") from None

    def respell(self, path: str) -> str:
        return path if path in self._members else self._spellings.get(loosely(path), path)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return by_loose_name(self._members)


def _member_path(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & 0x800:  # macOS and Info-ZIP write UTF-8 without saying so.
        try:
            name = name.encode("cp437").decode()
        except UnicodeError:
            name = member.filename
    return re.sub(r"^(\.?/)+", "", name.replace("\\", "/"))
