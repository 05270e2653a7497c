"""Sizes beyond which input is refused. They are constants, so no server can raise a site's."""

MAX_PIXELS = 150_000_000
MAX_IMAGE_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 1 << 40
MAX_MANIFEST_ROWS = 5_000_000
MAX_MANIFEST_BYTES = 2 << 30
MAX_IMAGE_SIZE = 2048
