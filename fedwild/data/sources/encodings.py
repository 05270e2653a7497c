"""Working out a text file's encoding."""

import codecs
import re
from collections.abc import Callable
from itertools import islice

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What Excel's plain "CSV" is, by the computer's language. The commonest comes first.
_LEGACY = ("cp1252", "mac_roman", "cp850", "cp1250", "cp1251", "cp932", "gb18030", "cp949", "big5")


def unicode_encoding(content: bytes) -> str | None:
    """Return the Unicode encoding of the text, or None if it has none."""
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    start = content[:200]
    if start.count(0) > len(start) / 4:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    return "utf-8" if _decodes(content, "utf-8") else None


def guess_legacy_encoding(content: bytes, names_a_file: Callable[[str], bool]) -> str:
    """Return the encoding under which the most cells name real files, or else the likeliest."""
    lines = list(islice((line for line in content.splitlines() if not line.isascii()), 200))
    sample = b"\n".join(lines)

    def files_named(encoding: str) -> int:
        cells = re.split(r'[,;\t|\n"]', sample.decode(encoding))
        return sum(names_a_file(cell.strip()) for cell in cells if not cell.isascii())

    candidates = [name for name in (*_by_look(sample), *_LEGACY) if _decodes(content, name)]
    return max(candidates, key=files_named)


def _by_look(sample: bytes) -> list[str]:
    # Detectors confuse the Latin code pages on short text, but do tell other scripts apart.
    if not re.search(rb"[\x80-\xff]{4}|([\x80-\xff][^\s,;]){3}", sample):
        return []
    from charset_normalizer import from_bytes

    return [match.encoding for match in from_bytes(sample, cp_isolation=list(_LEGACY))]


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        content.decode(encoding)
    except UnicodeError:
        return False
    return True
