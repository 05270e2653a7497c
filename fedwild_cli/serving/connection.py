"""Follows a site's link to the server step by step, to find the one that fails."""

import argparse
import re
import socket
import ssl
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from importlib.metadata import version
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import grpc
import httpx
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from fedwild import flower_internals as flower
from fedwild.text import duration
from fedwild_cli.serving.proxies import proxy_for, proxy_variable

NAMES = ("name lookup", "proxy", "port", "certificate", "clock", "key")
PATIENCE = 8
MOST_AHEAD, MOST_BEHIND = 5, 305
"""The seconds by which Flower lets a site's clock differ from the server's."""
NOT_YET_VALID, EXPIRED, OTHER_HOST, OTHER_ADDRESS = 9, 10, 62, 64
"""OpenSSL's reasons for refusing a certificate."""
REGISTERED, UNKNOWN, MISTIMED = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.PRECONDITION_FAILED,
    HTTPStatus.UNAUTHORIZED,
)
OF_GRPC = {
    "INVALID_ARGUMENT": REGISTERED,
    "FAILED_PRECONDITION": UNKNOWN,
    "UNAUTHENTICATED": MISTIMED,
}

Key = ec.EllipticCurvePrivateKey


class Check(NamedTuple):
    """It has passed unless it has a remedy."""

    name: str
    finding: str
    remedy: str | None = None


def first_fault(checks: Iterable[Check]) -> str | None:
    """Return the first failure with its remedy, and make no further check."""
    return next((f"{each.finding} {each.remedy}" for each in checks if each.remedy), None)


class Connection:
    """The link that a SuperNode with these options would make. Checking it does not disturb one."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._server, self._authority = options.superlink, options.root_certificates
        self._key_file = options.auth_supernode_private_key
        where = urlsplit(f"//{self._server}")
        self._host, self._port = where.hostname or "", where.port or 443
        self.proxy, self._variable = proxy_for(self._server), proxy_variable()

    def checks(self) -> Iterator[Check]:
        """Yield every check that the ones before it make possible."""
        for check in self.network_checks():
            yield check
            if check.remedy:
                return
        if not (self._authority and self._key_file):
            return
        stranger = ec.generate_private_key(ec.SECP384R1())
        if (answer := self._knock(stranger, 0)) not in (UNKNOWN, MISTIMED):
            yield Check(
                "version",
                f"{self._server} does not answer as Flower {version('flwr')} would. Flower 1.39 "
                "speaks gRPC, and later ones speak HTTP.",
                "Install the operator's version of Flower, and ask whether the SuperLink is up.",
            )
            return
        ahead = seconds_ahead(lambda by: (self._knock(stranger, by) if by else answer) == UNKNOWN)
        yield _clock(ahead)
        if ahead is not None:
            yield self._key(ahead)

    def network_checks(self) -> Iterator[Check]:
        """Yield the checks up to the server's certificate, and stop at a failure."""
        if not self.proxy:
            try:
                found = socket.getaddrinfo(self._host, self._port)[0][4][0]
            except OSError as error:
                remedy = (
                    "Check its spelling in start.sh, and this machine's DNS. If only a proxy knows "
                    "outside names, set https_proxy in the kit's .env."
                )
                yield Check("name lookup", f"{self._host} is unknown: {error.strerror}.", remedy)
                return
        yield Check(
            "name lookup", "The proxy does it." if self.proxy else f"{self._host} is {found}."
        )
        try:
            link = self._opened()
        except (OSError, HTTPException, ValueError) as error:
            yield from self._unreachable(error)
            return
        with closing(link):
            yield self._route()
            yield Check("port", f"{self._server} answers.")
            if self._authority:
                yield self._certificate(link.sock)

    def _opened(self) -> HTTPConnection:
        link = HTTPConnection(self._host, self._port, PATIENCE)
        if self.proxy:
            if (proxy := urlsplit(self.proxy)).scheme != "http":
                raise ValueError("only an http:// proxy can carry the link")
            login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
            headers = {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {}
            link = HTTPConnection(proxy.hostname or "", proxy.port or 80, PATIENCE)
            link.set_tunnel(self._host, self._port, headers)
        link.connect()
        return link

    @property
    def _proxy_without_login(self) -> str:
        return re.sub(r"//.*@", "//", self.proxy or "")

    def _route(self) -> Check:
        through = f"The link goes through {self._proxy_without_login}."
        return Check("proxy", through if self.proxy else "The link uses none.")

    def _unreachable(self, error: Exception) -> Iterator[Check]:
        reason = getattr(error, "strerror", None) or error
        # A gateway's error says that the proxy tried.
        if self.proxy and not re.search(r"failed: 50[234]", str(error)):
            yield Check(
                "proxy",
                f"The proxy {self._proxy_without_login} does not carry the link: {reason}.",
                f"Correct {self._variable} in the kit's .env or the environment, with any user and "
                f"password, or remove it. Have its administrator allow CONNECT to {self._server}.",
            )
            return
        yield self._route()
        yield Check(
            "port",
            f"{self._server} does not answer: {reason}.",
            "Ask the operator whether the server is running, and have every firewall on the way "
            f"let TCP port {self._port} through. If this network needs a proxy, set https_proxy in "
            "the kit's .env.",
        )

    def _certificate(self, link: socket.socket) -> Check:
        try:
            context = ssl.create_default_context(cafile=self._authority)
        except OSError:
            finding = f"{self._authority} is missing or damaged."
            return Check("certificate", finding, "Ask the operator for a copy.")
        context.set_alpn_protocols(["h2", "http/1.1"])
        try:
            with context.wrap_socket(link, server_hostname=self._host) as secured:
                until = (secured.getpeercert() or {})["notAfter"]
        except ssl.SSLCertVerificationError as error:
            renew = "If it is right, the operator renews the certificate with `fedwild provision`."
            remedies = {
                **dict.fromkeys((NOT_YET_VALID, EXPIRED), f"Check this machine's date. {renew}"),
                **dict.fromkeys(
                    (OTHER_HOST, OTHER_ADDRESS),
                    "Give the server in start.sh by the name that the operator provisioned.",
                ),
            }
            otherwise = (
                f"Ask the operator for this deployment's {self._authority}. If a firewall inspects "
                f"TLS, have it leave {self._host} alone."
            )
            finding = f"The server's certificate is refused: {error.verify_message.rstrip('.')}."
            return Check("certificate", finding, remedies.get(error.verify_code, otherwise))
        except OSError as error:
            finding = f"{self._server} does not speak TLS: {error.strerror or error}."
            return Check("certificate", finding, "Check the port in start.sh with the operator.")
        return Check("certificate", f"The server's is this deployment's, and lasts until {until}.")

    def _key(self, ahead: float) -> Check:
        try:
            key = load_ssh_private_key(self._key_file.read_bytes(), None)
        except (OSError, ValueError, TypeError, UnsupportedAlgorithm) as error:
            return Check(
                "key",
                f"The key {self._key_file} cannot be read: {getattr(error, 'strerror', error)}.",
                "Run as the kit's owner, or restore the file. A new site runs `fedwild keygen .`.",
            )
        if isinstance(key, Key) and self._knock(key, ahead) == REGISTERED:
            return Check("key", "The server knows it.")
        return Check(
            "key",
            "The server does not know this site's key: it is not registered yet, or is revoked.",
            "Send public-keys.json to the operator, who registers it with `fedwild provision`.",
        )

    def _knock(self, key: Key, ahead: float) -> int | None:
        """Ask to join with no heartbeat, which Flower refuses only after checking all else."""
        time = (datetime.now(UTC) - timedelta(seconds=ahead)).isoformat()
        public = flower.public_key_to_bytes(key.public_key())
        signed = {
            "flwr-public-key": public,
            "flwr-signature": flower.sign_message(key, time.encode()),
        }
        body = flower.fleet_pb2.ActivateNodeRequest(public_key=public).SerializeToString()
        send = self._over_http if flower.fleet_is_http() else self._over_grpc
        return send(body, signed, {"flwr-timestamp": time})

    def _over_grpc(
        self, body: bytes, signed: dict[str, bytes], plain: dict[str, str]
    ) -> int | None:
        route = ("grpc.http_proxy", self.proxy) if self.proxy else ("grpc.enable_http_proxy", 0)
        trusted = grpc.ssl_channel_credentials(self._authority.read_bytes())
        headers = [*((f"{name}-bin", each) for name, each in signed.items()), *plain.items()]
        try:
            with grpc.secure_channel(self._server, trusted, [route]) as channel:
                channel.unary_unary("/flwr.proto.Fleet/ActivateNode")(body, PATIENCE, headers)
        except grpc.RpcError as error:
            return OF_GRPC.get(error.code().name)
        return None

    def _over_http(
        self, body: bytes, signed: dict[str, bytes], plain: dict[str, str]
    ) -> int | None:
        headers = {name: b64encode(each).decode() for name, each in signed.items()} | plain
        try:
            return httpx.post(
                f"https://{self._server}/v1/fleet/activate-node",
                content=body,
                headers=headers | {"content-type": "application/protobuf"},
                verify=ssl.create_default_context(cafile=self._authority),
                proxy=self.proxy,
                trust_env=False,
                timeout=PATIENCE,
            ).status_code
        except httpx.HTTPError:
            return None


def seconds_ahead(is_accepted: Callable[[float], bool]) -> float | None:
    """Return 0 if the server accepts this clock, else how far it is ahead. None: too far to tell.

    The server never says its time. It only accepts a time that was set back by so much, or not.
    """
    steps = [*range(300, 3600, 300), *range(3600, 15 * 3600, 1800)]
    tried = (sign * step for step in steps for sign in (1, -1))
    if is_accepted(0):
        return 0
    if (enough := next(filter(is_accepted, tried), None)) is None:
        return None
    too_little, least = float(enough - MOST_AHEAD - MOST_BEHIND), float(enough)
    while least - too_little > 0.5:
        middle = (too_little + least) / 2
        too_little, least = (too_little, middle) if is_accepted(middle) else (middle, least)
    return least + MOST_AHEAD


def _clock(ahead: float | None) -> Check:
    if ahead == 0:
        return Check("clock", "The server accepts it.")
    how = (
        "far from the server's"
        if ahead is None
        else f"about {duration(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'} the server's"
    )
    return Check(
        "clock",
        f"This machine's clock is {how}. Flower allows {MOST_AHEAD} s ahead, and 5 minutes behind.",
        "Set both clocks by NTP, as with `timedatectl set-ntp true`.",
    )
