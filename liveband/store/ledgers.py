"""Each metric has a ledger of rewards to itself, and shares its experiment's decisions.

A ledger's number stands wherever an experiment's can. Its low bits are the experiment's number,
and its high bits the metric's place, which is 0 for the reward. So the same statements, summaries
and caches serve every metric, and the reward's never meet another metric's rows.
"""

from liveband.inputs import limits

# With 30 metrics, the numbers still fit PostgreSQL's integer.
MOST_EXPERIMENTS = 2**26 - 1


def number(experiment: int, place: int) -> int:
    return experiment + place * (MOST_EXPERIMENTS + 1)


def experiment_of(ledger: int) -> int:
    return ledger & MOST_EXPERIMENTS


def all_of(experiment: int, metrics: int = limits.METRICS) -> list[int]:
    """The reward's, and those of so many further metrics."""
    return [number(experiment, place) for place in range(metrics + 1)]
