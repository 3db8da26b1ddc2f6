"""Stats as a table that a person reads at a glance."""

from rich.console import Console, Group
from rich.text import Text

from liveband.cli.common import printable, table
from liveband.display import phrases
from liveband.results import Stats

_BAR = 10


def render(stats: Stats, screen: Console) -> Group:
    show = phrases.reward_format(stats)
    full, empty = ("#", ".") if screen.options.ascii_only else ("█", "░")
    rows: list[list[str]] = []
    for arm in stats:
        filled = round((arm.probability or 0) * _BAR)
        bar = full * filled + empty * (_BAR - filled)
        share = (
            "-" if arm.probability is None else f"{bar} {phrases.percent(arm.probability, 0):>4}"
        )
        interval = "-" if arm.interval is None else "-".join(map(show, arm.interval))
        if arm.interval and arm.interval[0] < 0:
            interval = " to ".join(map(show, arm.interval))
        counts = [f"{count:,}" for count in (arm.decisions, arm.rewards, arm.pending)]
        best = phrases.percent(arm.chance_of_best, 0)
        traffic = share if arm.status == "active" else arm.status
        name = str(arm.arm) or "all"
        rows.append([name, *counts, show(arm.mean), show(arm.estimate), interval, best, traffic])
    header = ["arm", "decisions", "rewards", "pending", "mean", "estimate", "95% interval"]
    header += ["chance of best", "traffic"]
    if screen.width < 100:
        # Leave out the columns that the others nearly repeat, before any figure is folded.
        header[7] = "P(best)"
        header, *rows = ([*row[:2], row[3], *row[5:]] for row in [header, *rows])
    title = f"{stats.name} ({stats.status}): {stats.policy}, {stats.estimator}"
    title += ", lower is better" * (stats.goal == "min")
    notes = [phrases.memory(stats), phrases.coverage(stats), phrases.caution(stats)]
    return Group(
        Text(printable(title), "bold"),
        table(header, rows, left=(0, len(header) - 1)),
        *(Text(printable(note), "dim") for note in notes if note),
    )
