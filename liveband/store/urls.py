"""Read a database's address, and keep its password out of everything that we show."""

import os
import re
from urllib.parse import unquote, urlencode

import sqlalchemy as sa

from liveband.errors import InvalidInput
from liveband.inputs import checks

DEFAULT = "liveband.db"
Source = str | os.PathLike[str] | sa.URL | sa.Engine | None

_FORMS = "Give a file path, sqlite:///path or postgresql://user:password@host/database"
_HARMLESS = ("host", "port", "dbname", "user", "service")
# A server's address without its scheme, or in libpq's other form. As a path it would be shown.
_ADDRESS = re.compile(
    r"postgres(ql)?:|[^/\\:]{2,}:.*@|.*password\s*=|(.*\s)?(host|dbname|service)\s*=",
    re.IGNORECASE | re.DOTALL,
)
# An unescaped @ makes the parser take a part of the password for the host, which is shown.
_STRAY_AT = re.compile(r"[^/]*//[^:/]*:([^@]*@.*@|[^@]*[?&]\w*password=.*@)", re.DOTALL)
# libpq allows several hosts, or a socket's escaped folder, where SQLAlchemy expects one name.
_LIBPQ_HOSTS = re.compile(
    r"(?P<start>postgres[\w+]*://([^/@]*@)?)(?P<hosts>[^/?@]*[,%][^/?@]*)"
    r"(?P<path>/[^?@]*)?(\?(?P<query>[^@]*))?"
)
_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::(\d*))?")
_SEARCH_PATH = re.compile(r"search_path=\S+")


def parse(source: Source) -> sa.URL:
    if source is None:
        source = os.environ.get("LIVEBAND_DB") or DEFAULT
    if isinstance(source, sa.Engine):
        source = source.url
    if not isinstance(source, str | os.PathLike | sa.URL) or source == "" or "\0" in str(source):
        raise InvalidInput(f"db is not a path, a URL or an Engine. {_FORMS}")
    if not isinstance(source, sa.URL) and "://" not in (path := os.fspath(source)):
        if _ADDRESS.match(path):
            raise InvalidInput(f"db looks like a server's address but is not a URL. {_FORMS}")
        return sa.URL.create("sqlite", database=checks.path("db", path))
    try:
        url = sa.make_url(source if isinstance(source, sa.URL) else _respelled(os.fspath(source)))
    except (sa.exc.ArgumentError, ValueError):
        # The parser's own message can quote the password.
        raise InvalidInput(f"The database URL cannot be read. {_FORMS}") from None
    backend, _, driver = url.drivername.partition("+")
    if backend in ("postgres", "postgresql") and driver in ("", "psycopg", "psycopg2"):
        if isinstance(source, str) and _STRAY_AT.match(source):
            raise InvalidInput("The database URL has an @ out of place. Write it as %40")
        return url.set(drivername="postgresql+psycopg")
    if backend == "sqlite" and driver in ("", "pysqlite") and not url.host:
        return url
    raise InvalidInput(f"liveband cannot use this {url.drivername} URL. {_FORMS}")


def _respelled(url: str) -> str:
    """With the hosts in the query, where both libpq and SQLAlchemy take any."""
    if not (parts := _LIBPQ_HOSTS.fullmatch(url)):
        return url
    found = [_HOST_AND_PORT.fullmatch(each) for each in parts["hosts"].split(",")]
    hosts, ports = zip(*(each.groups("") for each in found if each), strict=True)
    if any(host.count(":") == 1 for host in hosts):
        raise ValueError("a port is no number")
    query = urlencode({"host": unquote(",".join(hosts)), "port": ",".join(ports)})
    return f"{parts['start']}{parts['path'] or '/'}?{query}&{parts['query'] or ''}"


def redact(url: sa.URL) -> str:
    """SQLAlchemy hides only the password before the host, not one in the query."""
    query = {key: value for key, value in url.query.items() if key in _HARMLESS}
    if found := _SEARCH_PATH.search(" ".join(url.normalized_query.get("options", ()))):
        query["options"] = f"-c{found[0]}"  # two schemas are two databases to us
    return url.set(drivername=url.get_backend_name(), query=query).render_as_string()


def scrub(url: sa.URL, message: str) -> str:
    for secret in _secrets(url):
        message = message.replace(secret, "***")
    return message


def leaks(url: sa.URL, error: BaseException) -> bool:
    return any(secret in str(error) for secret in _secrets(url))


def _secrets(url: sa.URL) -> list[str]:
    in_query = (v for k, values in url.normalized_query.items() if "password" in k for v in values)
    return [secret for secret in (url.password, *in_query) if secret]
