"""Decide who is answered: by the name they call us, the page they call from, and their key."""

import functools
import ipaddress
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import NamedTuple

from liveband.errors import InvalidInput
from liveband.inputs import checks, limits
from liveband.inputs.hosts import AllowedHosts, hostname
from liveband.operations.access_keys import KEYS_LIFETIME, digest, stored_keys
from liveband.store.database import Database
from liveband.web.messages import Headers
from liveband.web.rates import RateLimit
from liveband.web.recent import Recent
from liveband.web.refusals import Refusal

PREFLIGHT: Headers = [
    (b"access-control-allow-methods", b"GET, POST"),
    (
        b"access-control-allow-headers",
        b"authorization, content-type, idempotency-key, if-none-match, x-api-key",
    ),
    (b"access-control-max-age", b"7200"),
]
_EXPOSED = (b"access-control-expose-headers", b"etag, retry-after")
_PROXY_HEADERS = frozenset([b"forwarded", b"x-forwarded-for", b"x-real-ip", b"via"])
_USUAL_PORTS = {"http": ":80", "https": ":443"}
_REMEMBERED = 4096  # names and addresses, since parsing one takes a tenth of a request's time


class Sites:
    """Keeps out other sites, whose pages can make a visitor's browser call any address."""

    def __init__(self, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._hosts = AllowedHosts(hosts)
        self._origins = set(map(_origin, [origins] if isinstance(origins, str) else origins))
        self._answers_to = functools.lru_cache(_REMEMBERED)(self._is_our_name)

    def admit(self, headers: dict[bytes, bytes], own_address: str | None) -> Headers:
        """The headers that let the calling page read the answer."""
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if not self._answers_to(host, own_address):
            message = "This host name is not allowed. Allow it when you start the server"
            raise Refusal(400, "host_not_allowed", message)
        if origin is None or origin.partition(b"://")[2] == host:
            return ()
        if origin not in self._origins:
            message = "Pages of this origin may not call. Allow it when you start the server"
            raise Refusal(403, "origin_not_allowed", message)
        return [(b"access-control-allow-origin", origin), (b"vary", b"origin"), _EXPOSED]

    def _is_our_name(self, header: bytes, own_address: str | None) -> bool:
        host = header.decode("latin-1")
        return host in self._hosts or (own_address is not None and hostname(host) == own_address)


def _origin(given: str) -> bytes:
    """As a browser writes it."""
    scheme, _, host = given.lower().removesuffix("/").partition("://")
    if not (scheme.isalpha() and hostname(host) and host.isascii()) or "*" in host:
        raise InvalidInput(
            f"{checks.brief(given)} is not an origin. Name each site in full, with no path, "
            "such as https://shop.example"
        )
    return f"{scheme}://{host.removesuffix(_USUAL_PORTS.get(scheme, ''))}".encode()


class Caller(NamedTuple):
    trusted: bool  # whether it may do all that a server key may
    address: str
    limit: RateLimit

    def count_batch(self, size: int) -> None:
        """Each item counts as a call."""
        most = limits.HTTP_BATCH if self.trusted else limits.CLIENT_BATCH
        if size > most:
            raise Refusal(413, "too_large", f"A batch can hold at most {most:,} items; split it")
        self.limit.book(self.address, max(size - 1, 0))


class Callers:
    """Tells callers apart by their keys, and holds each to its rate."""

    def __init__(
        self,
        database: Database,
        threads: Executor,
        *,
        require_key: bool,
        rate: float,
        client_rate: float,
    ) -> None:
        self._database, self._require_key = database, require_key
        self.keys = Recent(self._read_keys, KEYS_LIFETIME, threads)
        rate = checks.number("rate", rate, 0, above=True)
        client_rate = min(checks.number("client_rate", client_rate, 0, above=True), rate)
        self._limits = {
            "server": RateLimit(rate),
            "client": RateLimit(client_rate),
            None: RateLimit(client_rate),
        }

    async def admit(self, headers: dict[bytes, bytes], peer: str) -> Caller:
        kinds = await self.keys.get()
        address, local = _place(peer)
        kind: str | None
        if not self._require_key and local and _PROXY_HEADERS.isdisjoint(headers):
            kind = "server"
        else:
            kind = kinds.get(digest(_secret(headers)))
        limit = self._limits[kind]
        limit.admit(address)
        if kind is None:
            message = "Send a valid key, as 'Authorization: Bearer KEY' or 'X-API-Key: KEY'"
            raise Refusal(401, "unauthorized", message, [(b"www-authenticate", b"Bearer")])
        return Caller(kind == "server", address, limit)

    def _read_keys(self) -> dict[str, str]:
        stored = stored_keys(self._database)
        # For good: neither revoking the last key nor losing the file may open the service.
        self._require_key |= bool(stored)
        return {key.digest: key.kind for key in stored if key.revoked is None}


def _secret(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
    return secret.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")


@functools.lru_cache(_REMEMBERED)
def _place(peer: str) -> tuple[str, bool]:
    """The address that a rate is counted for, and whether it is on this machine."""
    try:
        address = ipaddress.ip_address(peer)
    except ValueError:  # a Unix socket, or a test client
        return peer, True
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped:
            return _place(str(address.ipv4_mapped))
        # One subscriber has a whole /64 to pick addresses from.
        return address.packed[:8].hex(), address.is_loopback
    return peer, address.is_loopback
