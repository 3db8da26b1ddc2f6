"""Where a server listens, and which names it answers to."""

import ipaddress
import socket
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from liveband.errors import InvalidInput
from liveband.inputs.system_errors import raise_if_interrupt


class AllowedHosts:
    """Loopback names and `names`. Another site can point its own name at this machine, and its
    pages could then read our answers, so a request for any other name is refused.

    >>> allowed = AllowedHosts(["ab.example"])
    >>> "[::1]:8000" in allowed, "AB.example" in allowed, "other.example" in allowed
    (True, True, False)
    """

    def __init__(self, names: Iterable[str]) -> None:
        given = [names] if isinstance(names, str) else names
        self._names = {hostname(name) or name.lower() for name in given}

    def __contains__(self, header: str) -> bool:
        name = hostname(header)
        return name is not None and (name in self._names or is_loopback(name))


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def hostname(header: str) -> str | None:
    """The name in a Host header, or None if the header is malformed."""
    with suppress(ValueError):
        parts = urlsplit(f"//{header}")
        if parts.netloc == header and "@" not in header and parts.port != 0:
            return parts.hostname
    return None


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """An open socket, and its URL. Port 0 takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        raise_if_interrupt(error)
        raise InvalidInput(
            f"Cannot listen on {host}, port {port}: {error}. Try another host= or port="
        ) from error
    bound, port = listener.getsockname()[:2]
    shown = "localhost" if ipaddress.ip_address(bound).is_unspecified else host
    return listener, f"http://{f'[{shown}]' if ':' in shown else shown}:{port}/"
