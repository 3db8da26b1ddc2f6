"""Every error that liveband raises on purpose."""

from typing import Self


class LivebandError(Exception):
    """The base of all liveband errors. The message names the cause and the remedy."""

    code = "failed"  # for programs: it stays the same when the wording changes
    index: int | None = None  # the item of a batch that caused it, where one did

    def at_item(self, index: int, count: int) -> Self:
        self.index = index
        if count > 1:
            self.args = (f"{self} (item {index + 1:,} of the batch; nothing was recorded)",)
        return self


class InvalidInput(LivebandError, ValueError):
    """A setting, spec, file or argument breaks a rule or passes a limit. Nothing was written."""

    code = "invalid_input"


class InvalidReward(InvalidInput):
    """The reward is not a value that this experiment accepts."""

    code = "invalid_reward"


class ConfigConflict(LivebandError):
    """A declaration or a change disagrees with the stored experiment."""

    code = "config_conflict"


class RewardConflict(LivebandError):
    """The decision already has a different reward."""

    code = "reward_conflict"


class UnknownExperiment(LivebandError):
    """The database holds no experiment of this name."""

    code = "unknown_experiment"


class UnknownDecision(LivebandError):
    """This experiment did not issue the decision."""

    code = "unknown_decision"


class ExperimentClosed(LivebandError):
    """The experiment enrols nobody new, and the caller cannot be served unlogged."""

    code = "experiment_closed"


class StoreUnavailable(LivebandError):
    """The database is down, full, read-only or locked, or refuses us. The message says which."""

    code = "store_unavailable"


class IncompatibleDatabase(LivebandError):
    """The file is not a database, or a newer liveband wrote it. It was left untouched."""

    code = "incompatible_database"


class MissingExtra(LivebandError, ImportError):
    """A feature needs an optional dependency."""

    code = "missing_extra"

    @classmethod
    def naming(cls, extra: str, feature: str) -> "MissingExtra":
        return cls(
            f"{feature} needs the extra liveband[{extra}]. "
            f'To add it, run: pip install "liveband[{extra}]"'
        )
