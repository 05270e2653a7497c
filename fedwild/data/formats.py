"""Which files are meant as images."""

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
    "ICO": "ico",
    "PCX": "pcx",
    "PSD": "psd",
    "QOI": "qoi",
    "SGI": "sgi",
    "TGA": "tga",
}
# Named one by one as problems, because ignoring them would drop a camera's images unnoticed.
UNSUPPORTED_SUFFIXES = frozenset({"heic", "heif", "jxl", "dng", "cr2", "cr3", "nef", "arw"})
_SUFFIXES = {"dcm", "dicom", "ima", *" ".join(PILLOW_FORMATS.values()).split()}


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
        return suffix in _SUFFIXES or suffix in UNSUPPORTED_SUFFIXES
    try:
        with files.open(path, limits.MAX_IMAGE_BYTES) as file:
            return is_dicom(file) or file.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG"))
    except Unreadable:
        return False


def is_dicom(file: BinaryIO) -> bool:
    """Tell whether the file has DICOM's signature, and rewind it."""
    signature = file.read(132)[128:]
    file.seek(0)
    return signature == b"DICM"
