"""Plain tables, which take on a notebook's own style."""

from typing import Any

from liveband.display import phrases
from liveband.report import conclusion
from liveband.report.markup import Html, join, table, tag
from liveband.results import Stats


def fragment(result: Any) -> str:
    if isinstance(result, Stats):
        body = _stats(result)
    elif hasattr(result, "reason"):
        header, rows = result.table()
        title = tag("p", tag("strong", conclusion.headline(result)))
        body = join(title, tag("p", result.reason), table(header, rows) if rows else None)
    else:
        body = _plan(result.as_comparison() if hasattr(result, "as_comparison") else result)
    # Without these classes, a notebook would set text between two dollar signs as a formula.
    return str(tag("div.tex2jax_ignore.mathjax_ignore", body))


def _stats(stats: Stats) -> Html:
    title = _heading(f"{stats.name} ({stats.status}): {stats.policy}, {stats.estimator}")
    show, header = phrases.reward_format(stats), ["arm", "decisions", "rewards", "pending"]
    header += ["mean", "estimate", "95% interval", "chance of best", "traffic"]
    rows = [
        [
            str(arm.arm) or "all",
            *(f"{count:,}" for count in (arm.decisions, arm.rewards, arm.pending)),
            show(arm.mean),
            show(arm.estimate),
            " to ".join(map(show, arm.interval)) if arm.interval else "-",
            phrases.percent(arm.chance_of_best, 0),
            phrases.percent(arm.probability, 0) if arm.status == "active" else arm.status,
        ]
        for arm in stats
    ]
    notes = ["Lower is better."] * (stats.goal == "min")
    notes += [phrases.memory(stats), phrases.caution(stats)]
    return join(title, table(header, rows), tag("p", tag("small", " ".join(notes))))


def _plan(result: Any) -> Html:
    return join(
        _heading(result.name),
        (_heading(f"Warning: {warning}") for warning in getattr(result, "warnings", ())),
        (tag("p", finding) for finding in result.findings),
        (join(_heading(title), table(header, rows)) for title, header, rows in result.tables()),
    )


def _heading(text: str) -> Html:
    return tag("p", tag("strong", text))
