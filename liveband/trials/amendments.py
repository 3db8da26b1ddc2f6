"""What may change in a running trial."""

from liveband.config import changes
from liveband.config.lineup import Config
from liveband.errors import ConfigConflict
from liveband.trials.state import State


def check(name: str, state: State, new: Config, reason: str | None) -> None:
    old = state.view.config
    if changes.unarchive(new).to_json() == changes.unarchive(old).to_json():
        return
    if new.lineup.rollout is not None:
        raise ConfigConflict(
            f"{name!r} is a trial, whose patients keep their arm; close it instead of a rollout"
        )
    if reason is None:
        raise ConfigConflict(
            f"The protocol of the trial {name!r} is locked. To amend it, make the change itself "
            '(add_arm, configure, ...) with a reason for the log: reason="..."'
        )
    if state.status != "continue" and new.settings != old.settings:
        raise ConfigConflict(f"The trial {name!r} has ended, and its protocol can no longer change")
    if state.look and new.settings.goal != old.settings.goal:
        raise ConfigConflict(
            f"The trial {name!r} has acted on its goal at a look, so the goal can no longer change"
        )
    assert new.settings.trial is not None
    if state.heads.marks.reward and new.settings.trial.time_to_event != state.rules.analysis.timed:
        raise ConfigConflict(
            f"The trial {name!r} already has outcomes, so time_to_event can no longer change"
        )
    sizes = new.settings.trial.sizes
    if state.status == "continue" and sizes and sizes[-1] <= state.analysed:
        raise ConfigConflict(
            f"The trial {name!r} has already analysed {state.analysed:,} patients; "
            "its last look must come later"
        )
