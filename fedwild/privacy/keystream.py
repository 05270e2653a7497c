"""Random 64-bit words from a key, for privacy noise and for masks."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from numpy.typing import NDArray

KEY_BYTES = 32


class Keystream:
    """ChaCha20's output under one key. The nonce is fixed, so a key must serve one purpose."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor()

    def words(self, count: int) -> NDArray[np.uint64]:
        """Return the next `count` words, read-only and the same on every platform."""
        return np.frombuffer(self._cipher.update(bytes(8 * count)), dtype="<u8")
