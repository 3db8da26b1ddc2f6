"""Read a database's address, and keep its password out of everything that we show."""

import os
import re

import sqlalchemy as sa

from liveband.errors import InvalidInput

DEFAULT = "liveband.db"
Source = str | os.PathLike[str] | sa.URL | sa.Engine | None

_FORMS = "Give a file path, sqlite:///path or postgresql://user:password@host/database"
_HARMLESS = ("host", "port", "dbname", "user", "service")
# A server's address without its scheme, or in libpq's other form. As a path it would be shown.
_ADDRESS = re.compile(r"postgres(ql)?:|[^/\\:]{2,}:.*@|.*password\s*=", re.IGNORECASE | re.DOTALL)
# An unescaped @ makes the parser take a part of the password for the host, which is shown.
_STRAY_AT = re.compile(r"[^/]*//[^:/]*:([^@]*@.*@|[^@]*[?&]\w*password=.*@)", re.DOTALL)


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
        return sa.URL.create("sqlite", database=os.path.expanduser(path))
    try:
        url = sa.make_url(source if isinstance(source, sa.URL) else os.fspath(source))
    except (sa.exc.ArgumentError, ValueError):
        # The parser's own message can quote the password.
        raise InvalidInput(f"The database URL cannot be read. {_FORMS}") from None
    backend, _, driver = url.drivername.partition("+")
    if backend in ("postgres", "postgresql") and driver in ("", "psycopg", "psycopg2"):
        if isinstance(source, str) and _STRAY_AT.match(source):
            raise InvalidInput("The database URL has an @ out of place. Write it as %40")
        return url.set(drivername=f"postgresql+{driver or 'psycopg'}")
    if backend == "sqlite" and driver in ("", "pysqlite") and not url.host:
        return url
    raise InvalidInput(f"liveband cannot use this {url.drivername} URL. {_FORMS}")


def redact(url: sa.URL) -> str:
    """SQLAlchemy hides only the password before the host, not one in the query."""
    query = {key: value for key, value in url.query.items() if key in _HARMLESS}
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
