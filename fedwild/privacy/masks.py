"""Site keys, and the masks that both sides of a secure sum derive from secrets."""

import json
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from fedwild.privacy.keystream import KEY_BYTES, Keystream

# With two members, each learns the other's values from the sum.
MINIMUM_MEMBERS = 3
# Every upload carries a masked zero. If the zeros do not add up to zero, masks did not cancel.
CHECK_CHANNEL = "mask_check"


@dataclass(frozen=True)
class SumLabel:
    """Names one attempt at one sum. `step` tells apart the sums of one round."""

    run: str
    round: int
    step: str
    attempt: int = 0


def generate_key() -> bytes:
    """Return a new raw X25519 private key for a site."""
    return X25519PrivateKey.generate().private_bytes_raw()


def public_key(private_key: bytes) -> bytes:
    """Return the raw public key that the other sites pin."""
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def shared_secret(private_key: bytes, peer_key: bytes) -> bytes:
    """Return the secret of a pair of sites. Raises ValueError for an unusable key."""
    peer = X25519PublicKey.from_public_bytes(peer_key)
    return X25519PrivateKey.from_private_bytes(private_key).exchange(peer)


def pair_mask(secret: bytes, terms: str, channel: str, size: int) -> NDArray[np.uint64]:
    """Return the mask that one site of a pair adds and the other subtracts, on equal `terms`."""
    return _expand(secret, ["pair", terms, channel], size)


def self_mask(seed: bytes, channel: str, size: int) -> NDArray[np.uint64]:
    """Return the mask that stays on an upload until its site reveals `seed`."""
    return _expand(seed, ["self", channel], size)


def _expand(secret: bytes, purpose: list[str], size: int) -> NDArray[np.uint64]:
    info = json.dumps(["fedwild secure sum 1", *purpose]).encode()
    return Keystream(HKDF(SHA256(), KEY_BYTES, salt=None, info=info).derive(secret)).words(size)
