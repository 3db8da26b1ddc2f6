"""Self-contained HTML pages. Only the dashboard needs an extra."""

from typing import TYPE_CHECKING

from liveband.errors import InvalidInput
from liveband.experiment import Experiment
from liveband.inputs import checks
from liveband.report import experiment_page, trial
from liveband.results import ClosedReport

if TYPE_CHECKING:
    from liveband.sim.design.results import Design
    from liveband.sim.results import Comparison, Simulation

__all__ = ["page_for", "report"]


def report(
    experiment: Experiment, *, alpha: float = 0.05, margin: float | None = None, full: bool = False
) -> str:
    """A live experiment's page. `alpha` and `margin` are those of `Experiment.verdict`.

    `full` includes the two charts that read every decision, however many there are.
    """
    if not isinstance(experiment, Experiment):
        raise InvalidInput(
            f"report takes an Experiment, got {checks.brief(experiment)}. "
            "For a simulation or a design, call page_for"
        )
    return experiment_page.page(
        experiment, full=checks.flag("full", full), alpha=alpha, margin=margin
    )


def page_for(result: "Simulation | Comparison | Design | ClosedReport") -> str:
    """The page of a simulation, a comparison, a sweep, a design or a closed report."""
    if isinstance(result, ClosedReport):
        return trial.closed(result)
    from liveband.report import plans  # late: a live page should not wait for the simulator

    return plans.page(result)
