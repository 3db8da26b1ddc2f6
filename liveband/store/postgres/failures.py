"""What PostgreSQL's errors mean, and what to do about those that a retry will not cure."""

import re

import psycopg
import sqlalchemy as sa

from liveband.store import schema

# A host's pool raises the second kind.
ERRORS = (psycopg.Error, sa.exc.SQLAlchemyError)

# SQLSTATE codes, or their beginnings.
RACES = ("23505", "40P01", "40001")  # a unique key, a deadlock, a serialisation failure
LOCKED, CANCELLED, READ_ONLY, UNTRANSLATABLE = "55P03", "57014", "25006", "22P05"
# The connection, a conflict, a lack of resources, an operator, the disk, an idle transaction.
_PASSING = ("08", "40", "53", "57", "58", "25P03", LOCKED)

_GRANTS = (
    "The role needs SELECT, INSERT, UPDATE and DELETE on the tables that start with liveband_, "
    f"and USAGE and SELECT on the sequences, such as {schema.ids.name}. Only their owner can "
    "create or upgrade them, with: liveband db upgrade"
)
_REMEDIES = {
    "42501": _GRANTS,
    "3F000": "Create the schema that the search_path names, and grant the role USAGE on it",
    "42P01": "liveband's tables have been dropped, or are not on the connection's search_path",
    READ_ONLY: "This server is a standby or is read-only, and writes need the primary",
}
# libpq gives no code for a failure to connect, so only its words can tell.
_REFUSALS = {
    r"authentication failed|no password supplied": "Correct the user or the password",
    r'(database|role) ".*" does not exist|no such (database|user)': "Create it, or correct the URL",
    r"pg_hba\.conf|not permitted to log in|permission denied for": "Let this role connect",
    r"certificate|SSL (was )?required": "Correct the URL's SSL options",
    r"(invalid|bad) .*(value|port|argument)|(startup|configuration) parameter": "Correct the URL",
}


def code_of(error: BaseException) -> str:
    return getattr(_original(error), "sqlstate", None) or ""


def cause_of(error: BaseException) -> str:
    """One line, without the details that can quote a row."""
    error = _original(error)
    if code_of(error) == CANCELLED:
        return "the statement took too long, perhaps on a locked table, and was cancelled"
    lines = str(error).strip().splitlines() or [type(error).__name__]
    by_host = [line[2:] for line in lines if line.startswith("- host")]
    return "; ".join(by_host) or lines[0].rstrip(".")


def remedy_for(error: BaseException) -> str | None:
    """None if the trouble may pass by itself."""
    if code := code_of(error):
        unknown = "Retrying will not help; the server's log has the details"
        return None if code.startswith(_PASSING) else _REMEDIES.get(code, unknown)
    return next((fix for words, fix in _REFUSALS.items() if re.search(words, str(error))), None)


def _original(error: BaseException) -> BaseException:
    return getattr(error, "orig", None) or error
