"""Random 64-bit words from a key, for privacy noise and for masks."""

import struct

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from numpy.typing import NDArray

KEY_BYTES = 32
BLOCK_WORDS = 8


class Keystream:
    """ChaCha20's output under one key. The nonce is fixed, so a key must serve one purpose."""

    def __init__(self, key: bytes) -> None:
        self.key, self._position = key, 0

    def words(self, count: int) -> NDArray[np.uint64]:
        """Return the next `count` words, read-only and the same on every platform."""
        block, skipped = divmod(self.advance(count), BLOCK_WORDS)
        cipher = Cipher(algorithms.ChaCha20(self.key, struct.pack("<QQ", block, 0)), mode=None)
        content = cipher.encryptor().update(bytes(8 * (skipped + count)))
        return np.frombuffer(content, dtype="<u8")[skipped:]

    def advance(self, count: int) -> int:
        """Pass over `count` words that the caller will compute, and return the first's place."""
        self._position += int(count)
        return self._position - int(count)
