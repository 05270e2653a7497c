"""Which files are meant as images.

TIFF includes GeoTIFF and BigTIFF. HEIC needs the `heic` extra. DICOM needs the `dicom` extra, and
is read with or without a preamble, and also when compressed as JPEG, lossless JPEG, JPEG-LS or JPEG
2000. DICOM, JPEG and PNG files need no suffix. Camera raw files are named as unsupported.
"""

import re
from typing import BinaryIO

from fedwild.data import limits
from fedwild.data.files import Files, Unreadable, is_leftover

# Pillow's other formats are rare, or start an outside program on the user's file (EPS).
PILLOW_FORMATS = {
    "JPEG": "jpg jpeg jpe jfif mpo",
    "PNG": "png apng",
    "BMP": "bmp",
    "DIB": "dib",
    "GIF": "gif",
    "PPM": "ppm pgm pbm pnm pfm",
    "TIFF": "tif tiff",
    "WEBP": "webp",
    "JPEG2000": "jp2 j2k jpx",
    "AVIF": "avif",
    "HEIF": "heic heif hif",
    "ICO": "ico",
    "PCX": "pcx",
    "PSD": "psd",
    "QOI": "qoi",
    "SGI": "sgi",
    "TGA": "tga",
}
# Named one by one as problems, because ignoring them would drop a camera's images unnoticed.
UNSUPPORTED_SUFFIXES = frozenset({"jxl", "dng", "cr2", "cr3", "nef", "arw"})
DICOM_SUFFIXES = ("dcm", "dic", "dicom", "ima")
IMAGE_SUFFIXES = {*DICOM_SUFFIXES, *" ".join(PILLOW_FORMATS.values()).split()}
_VOLUME = re.compile(r"\.(nii|nii\.gz|nrrd|mha|mhd|mgz)\s*$", re.IGNORECASE)
# Without a preamble, a data set begins with an early element of group 2 or 8: its tag, then its
# type in two letters or else its length.
_BARE_DICOM = re.compile(rb"[\x02\x08]\0.\0([A-Z]{2}|[^\0]\0\0\0)|\0\x08\0.[A-Z]{2}", re.DOTALL)
_HEIF = re.compile(rb"....ftyp(he[iv][cxms]|m[is]f1(?!.*avi[fs]))", re.DOTALL)


def suffix_of(path: str) -> str:
    """Return a file's suffix in lower case and without the dot."""
    _, dot, suffix = path.rpartition("/")[2].rpartition(".")
    return suffix.strip().lower() if dot else ""


def is_image(files: Files, path: str) -> bool:
    """Tell by the suffix, or by the content where a scanner gave none ('IM001', '1.2.840.7')."""
    suffix = suffix_of(path)
    if path.endswith("/") or is_leftover(path):
        return False
    if suffix and not suffix.isdigit():
        return suffix in IMAGE_SUFFIXES or why_unsupported(path) is not None
    try:
        with files.open(path, limits.MAX_IMAGE_BYTES) as file:
            return is_dicom(file) or file.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG"))
    except Unreadable:
        return False


def is_volume(path: str) -> bool:
    """Tell by the name whether a file holds a 3D scan."""
    return bool(_VOLUME.search(path))


def why_unsupported(path: str) -> str | None:
    """Return what to do with a file that is known by its name, and is not read."""
    if is_volume(path):
        return "a volume, which only task=segmentation3d and task=classification3d read"
    if (suffix := suffix_of(path)) in UNSUPPORTED_SUFFIXES:
        return f"{suffix.upper()} is not supported; export it as JPEG or PNG"
    return None


def is_dicom(file: BinaryIO) -> bool:
    """Tell whether the file begins as DICOM does, with or without a preamble, and rewind it."""
    start = _start_of(file, 132)
    return start[128:] == b"DICM" or bool(_BARE_DICOM.match(start.removeprefix(b"DICM")))


def is_tiff(file: BinaryIO) -> bool:
    """Tell whether the file begins as TIFF or BigTIFF does, and rewind it."""
    return _start_of(file, 4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_heif(file: BinaryIO) -> bool:
    """Tell whether the file begins as HEIC does, and rewind it."""
    return bool(_HEIF.match(_start_of(file, 40)))


def _start_of(file: BinaryIO, count: int) -> bytes:
    file.seek(0)
    start = file.read(count)
    file.seek(0)
    return start
