"""A site's two keys: one to connect with, and one for secure sums."""

import json
from pathlib import Path
from typing import Literal, NamedTuple, Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from pydantic import Field, field_validator

from fedwild.config.validation import validate
from fedwild.errors import InputError
from fedwild.options import Options
from fedwild.privacy import masks
from fedwild.storage import write_atomically, write_json

NODE_KEY, SUM_KEY, PUBLIC_KEYS = "node.key", "secure_sum.key", "public-keys.json"
SECRET = 0o600


class PublicKeys(Options):
    """What others know of a site's keys."""

    format: Literal[1] = 1
    node: str
    """An ECDSA key, as OpenSSH writes it."""
    secure_sum: str = Field(pattern=r"^[0-9a-f]{64}$")

    @field_validator("node")
    @classmethod
    def _without_comment(cls, text: str) -> str:
        return _openssh(_read_node_key(text))

    @field_validator("secure_sum")
    @classmethod
    def _usable(cls, text: str) -> str:
        # A low-order point, once pinned, would break every site's secure sums.
        masks.shared_secret(masks.generate_key(), bytes.fromhex(text))
        return text

    def flower_key(self) -> bytes:
        """Return the node's key as the SuperLink stores it."""
        return _read_node_key(self.node).public_bytes(
            Encoding.PEM, PublicFormat.SubjectPublicKeyInfo
        )

    def overlaps(self, other: "PublicKeys") -> bool:
        """Say whether either key is also the other's."""
        return self.node == other.node or self.secure_sum == other.secure_sum


class SiteKeys(NamedTuple):
    """A site's public keys, and the private ones that were made here, by file name."""

    public: PublicKeys
    secrets: dict[str, bytes]

    @classmethod
    def generate(cls) -> Self:
        """Make both keys."""
        node = ec.generate_private_key(ec.SECP384R1())
        private = node.private_bytes(
            Encoding.PEM, PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
        return cls._with_new_sum_key(_openssh(node.public_key()), {NODE_KEY: private})

    @classmethod
    def brought(cls, file: Path) -> Self:
        """Read the output of `fedwild keygen`, or an OpenSSH key, which lacks the one for sums."""
        try:
            text = file.read_text(encoding="utf-8").strip()
            if "PRIVATE KEY" in text:
                raise ValueError("it is a private key, which should never leave its site")
            if text.startswith("{"):
                return cls(validate(PublicKeys, json.loads(text)), {})
            return cls._with_new_sum_key(_openssh(_read_node_key(text)), {})
        except (OSError, ValueError, InputError) as error:
            raise InputError(
                f"Cannot use the key in {file}: {str(error).rstrip('.')}. Give the {PUBLIC_KEYS} "
                "that `fedwild keygen` wrote at the site."
            ) from None

    @classmethod
    def _with_new_sum_key(cls, node: str, secrets: dict[str, bytes]) -> Self:
        private = masks.generate_key()
        public = PublicKeys(node=node, secure_sum=masks.public_key(private).hex())
        return cls(public, secrets | {SUM_KEY: f"{private.hex()}\n".encode()})

    def write_to(self, folder: Path) -> None:
        """Write the key files."""
        for name, content in self.secrets.items():
            write_atomically(folder / name, content, SECRET)
        write_json(folder / PUBLIC_KEYS, self.public.model_dump())


def write_own_keys(folder: Path) -> Path:
    """Make a site's keys in a folder, and return the file of the public ones."""
    if taken := [name for name in (NODE_KEY, SUM_KEY) if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists, and is never replaced. Give another folder.")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        SiteKeys.generate().write_to(folder)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give another.") from None
    return folder / PUBLIC_KEYS


def _read_node_key(text: str) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_ssh_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("it is not an OpenSSH public key") from None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("Flower takes only ECDSA keys")
    return key


def _openssh(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
