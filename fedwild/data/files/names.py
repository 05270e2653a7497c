"""File names as operating systems litter and respell them."""

import unicodedata
from collections.abc import Iterable

_LEFTOVER_NAMES = frozenset(
    {
        "__macosx",
        "__pycache__",
        "$recycle.bin",
        "@eadir",
        "desktop.ini",
        "dicomdir",
        "ehthumbs.db",
        "icon\r",
        "lost+found",
        "system volume information",
        "thumbs.db",
    }
)


def is_leftover(path: str) -> bool:
    """Tell whether an operating system, an editor or a notebook left this path behind."""
    return any(
        part.startswith((".", "~$")) or part.casefold() in _LEFTOVER_NAMES
        for part in path.split("/")
    )


def loosely(name: str) -> str:
    """Return what is equal for paths that Windows, macOS or a typist would take for one."""
    parts = unicodedata.normalize("NFC", name).casefold().split("/")
    return "/".join(part.strip() for part in parts)


def by_loose_name(names: Iterable[str]) -> dict[str, str]:
    """Index the names, except those that a loose spelling could not tell apart."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(loosely(name), []).append(name)
    return {loose: found[0] for loose, found in alike.items() if len(found) == 1}
