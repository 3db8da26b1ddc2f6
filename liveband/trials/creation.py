"""State a new trial's error rates, since its protocol may never have been through the designer."""

import logging
from typing import Any

from liveband.config.settings import Settings
from liveband.inference.trial.rules import ALPHA, Rules

_logger = logging.getLogger("liveband.trials")


def simulate(settings: Settings) -> dict[str, Any]:
    """What the log's first entry adds to the settings. Without looks no winner is ever named."""
    rules = Rules.of(settings)
    if not rules.trial.looks:
        return {}
    from liveband.sim.design.trial_errors import type_i_errors

    steady, trend, runs = type_i_errors(rules, len(settings.arms))
    return {"simulated": {"type_i_error": steady, "with_trend": trend, "runs": runs}}


def statement(simulated: dict[str, Any]) -> str:
    return (
        f"Its type I error is {simulated['type_i_error']:.1%}, and {simulated['with_trend']:.1%} "
        f"with a time trend, in {simulated['runs']:,} simulated trials each. For its power, or to "
        "calibrate it, run: liveband design"
    )


def announce(name: str, settings: Settings, simulated: dict[str, Any]) -> None:
    """A protocol counts as calibrated if it sets its own thresholds, and they hold."""
    trial = Rules.of(settings).trial
    own = trial.spending or trial.superiority is not None
    calibrated = own and max(simulated["type_i_error"], simulated["with_trend"]) <= ALPHA
    level = logging.INFO if calibrated else logging.WARNING
    _logger.log(level, "Created the trial %r. %s", name, statement(simulated))
