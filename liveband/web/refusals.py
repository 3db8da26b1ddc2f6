"""Turn any failure into an answer with a status and a code, and nothing private in it."""

import logging
import time

from liveband import errors
from liveband.web.messages import Headers

_logger = logging.getLogger("liveband")
_RETRY_SOON = [(b"retry-after", b"1")]
# An outage fails every request, and the log needs to hear of it only once in so many seconds.
_OUTAGE_LOG_INTERVAL = 10.0


class Refusal(Exception):
    def __init__(
        self, status: int, code: str, message: str, headers: Headers = (), index: int | None = None
    ) -> None:
        super().__init__(status, code, message, headers, index)  # all, so that it can be pickled
        self.status, self.code, self.message = status, code, message
        self.headers, self.index = headers, index


def too_fast(seconds: int, message: str) -> Refusal:
    return Refusal(429, "rate_limited", message, [(b"retry-after", b"%d" % seconds)])


def needs_server_key(to: str) -> Refusal:
    return Refusal(403, "forbidden", f"A client key cannot {to}. Use a server key")


def without_address(message: str, database: str) -> str:
    return message.replace(database, "the database")


class Explainer:
    """The library's messages are for its operator: they name the database, and what it holds."""

    def __init__(self, database: str) -> None:
        self._database = database
        self._quiet_until = 0.0

    def refusal(self, error: Exception, *, trusted: bool) -> Refusal:
        match error:
            case Refusal():
                return error
            case errors.StoreUnavailable() | errors.IncompatibleDatabase():
                self._log_outage(error)
                message = "The database cannot be used now. The server's log says why"
                return Refusal(503, error.code, message, _RETRY_SOON)
            case errors.UnknownExperiment():
                status, message = 404, "There is no experiment of this name"
            case errors.UnknownDecision():
                status, message = 404, "This experiment did not issue the decision"
            case errors.RewardConflict() if not trusted:
                # The library's message tells the amount, which may be another visitor's.
                status, message = 409, "The decision has another reward. Give each order a key"
            case errors.InvalidInput():
                status, message = 400, str(error)
            case errors.RewardConflict() | errors.ConfigConflict() | errors.ExperimentClosed():
                status, message = 409, str(error)
            case _:
                _logger.error("A request failed", exc_info=error)
                return Refusal(500, "failed", "The request failed. The server's log says why")
        message = without_address(message, self._database)
        return Refusal(status, error.code, message, index=error.index)

    def _log_outage(self, error: Exception) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _OUTAGE_LOG_INTERVAL
            _logger.error("Answering with 503. %s", error)
