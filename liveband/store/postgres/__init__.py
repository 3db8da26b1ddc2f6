"""PostgreSQL: its connections, its locks and its SQL."""

from liveband.errors import MissingExtra

try:
    import psycopg  # noqa: F401
except ImportError as error:
    raise MissingExtra.naming("postgres", "PostgreSQL") from error
