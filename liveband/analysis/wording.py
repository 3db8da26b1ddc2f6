"""Sentences about what a verdict rests on."""

import math
from collections.abc import Iterator

import numpy as np

from liveband.config.settings import DAY, Settings
from liveband.display.text import counted, moment, quoted
from liveband.evidence.arrays import Bools
from liveband.inference.case import Case
from liveband.inference.sequential import columns
from liveband.inference.sequential.attrition import Grade
from liveband.inference.sequential.ratio import Ratio
from liveband.inputs import durations
from liveband.serving.snapshot import Snapshot
from liveband.serving.verdict_cache import Measured

_MOST_NAMES = 4
_CONVERSIONS, _ALL = 'reports="conversions"', 'reports="all"'


def listed(settings: Settings, arms: Bools) -> str:
    places = np.flatnonzero(arms)
    names = [quoted(settings.arms[place]) for place in places[:_MOST_NAMES]]
    if len(places) > _MOST_NAMES:
        names[-1] = f"{len(places) - _MOST_NAMES + 1:,} other arms"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def setting(settings: Settings, change: str) -> str:
    """How a user makes this change to the reward, or to the metric that these settings are of."""
    if settings.metric is None:
        return f"configure({change})"
    kind = "mean" if settings.averaged else settings.rewards
    return f"configure(metrics={{{quoted(settings.metric)}: Metric({kind!r}, {change})}})"


def risk(alpha: float) -> str:
    return f"The risk of error is at most {alpha * 100:.3g}%, however often you looked."


def ratio(test: Ratio, settings: Settings) -> str:
    place, observed, expected = test.example
    return (
        "The arms' counts disagree with the logged chances (a sample ratio mismatch): "
        f"{quoted(settings.arms[place])} had {observed:,.0f} decisions when {expected:,.0f} were "
        "expected. Look for lost or repeated rows, a wrongly declared split, or an import that is "
        "not in the order of assignment."
    )


def missing(case: Case) -> str:
    assert case.losses is not None
    settings, (grade, arms, shares) = case.settings, (part[..., 0] for part in case.losses)
    example = " and ".join(
        f"{share:.1%} for {quoted(settings.arms[arm])}"
        for share, arm in zip(shares, arms, strict=True)
    )
    found = f"Outcomes are missing unevenly between arms: {example}."
    if int(grade) == Grade.CERTAIN:
        return (
            f"{found} Record them, with at= for when they happened, or retire that arm if they "
            "are lost for good."
        )
    return (
        f"{found} If they are lost reports, record them; if those visitors did not convert, say so "
        f"with {setting(settings, _CONVERSIONS)}."
    )


def lengthen(snapshot: Snapshot) -> str:
    wanted = max(snapshot.delay.late.window[0], 1.5 * snapshot.config.settings.window)
    change = f'window="{math.ceil(wanted / DAY)}d"'
    return f"Lengthen it with {setting(snapshot.config.settings, change)}"


def raise_cap(case: Case) -> str:
    """With a cap that would hold a typical one of the rewards that it now cuts, and more."""
    assert case.totals is not None
    bounds, plain = case.tracker.bounds, case.totals.plain.sum(axis=(1, 2, 3))
    excess = bounds.width * math.sqrt(
        plain[columns.OVER_CAP_SQUARES] / max(plain[columns.IS_CAPPED], 1)
    )
    wanted = 2 * (max(-bounds.low, bounds.high) + excess)
    change = f"cap={float(f'{wanted:.1g}'):g}"
    return f"Raise it with {setting(case.settings, change)}"


def window_seen(snapshot: Snapshot) -> float:
    settings = snapshot.config.settings
    return float(snapshot.delay.wait[0]) if settings.auto_window else settings.window


def what_was_measured(measured: Measured, snapshot: Snapshot) -> Iterator[str]:
    case, sums = measured.case, measured.sums
    settings, tracker, seen = case.settings, case.tracker, window_seen(snapshot)
    if (deposed := tracker.deposed[0]) >= 0:
        yield (
            f"The arms changed places after {quoted(settings.arms[deposed])} had led, "
            "so only later decisions count."
        )
    if count := round(tracker.decisions[0]):
        start, end = map(moment, tracker.period[:, 0])
        within = f"within {durations.roughly(seen)}" if seen >= 1 else "reported at once"
        low, high, _ = tracker.bounds
        capped = case.has_cap and not (settings.binary or settings.ratio)
        cap = f", capped to {low:.6g} to {high:.6g}" if capped else ""
        what = "the reward" if settings.metric is None else quoted(settings.metric)
        yield (
            f"Measured: {what} {within}{cap}, averaged over "
            f"{counted(count, 'decision')} from {start} to {end}."
        )
    assert case.totals is not None
    plain = case.totals.plain.sum(axis=(1, 2, 3)).round()
    if plain[columns.IS_LATE] and case.window_too_short[0]:
        late = counted(int(plain[columns.IS_LATE]), "reward")
        yield f"The window leaves out {late}. {lengthen(snapshot)}."
    if cut := int(plain[columns.IS_CAPPED]):
        yield f"The cap cuts {counted(cut, 'reward')}. {raise_cap(case)} to count more of that."
    uncounted = "without a reward in the window"
    if sums.earliest.min(initial=math.inf) <= sums.measured_from:
        uncounted = "from before it was added (to count them, record their values with at=)"
        uncounted += ", or without a value" * (settings.default_reward is None)
    omitted = {
        "too recent": sums.unsettled.sum(),
        uncounted: plain[columns.DECISIONS] - plain[columns.COUNTED],
        "imported without each arm's chance, or with a repeated unit": sums.count
        - sums.observed.sum(),
    }
    if parts := [f"{number:,.0f} {why}" for why, number in omitted.items() if number]:
        yield f"Decisions left out: {'; '.join(parts)}."
    if sums.unsettled.any():
        yield _why_unsettled(snapshot)
    if any(math.isinf(cut.start) and cut.arm >= 0 for cut in sums.cuts):
        yield "An arm that was resumed after a breach is judged on its later visitors alone."
    if any(math.isfinite(cut.start) for cut in sums.cuts):
        yield "Visitors whose window was cut short by a pause or a rollout are not compared."


def _why_unsettled(snapshot: Snapshot) -> str:
    settings, delay = snapshot.config.settings, snapshot.delay
    why = f"A decision counts once it is {durations.roughly(max(delay.wait[0], 1))} old."
    if snapshot.config.lineup.through is not None and snapshot.known_through < snapshot.now:
        through = moment(snapshot.known_through)
        return f"{why} Outcomes are loaded up to {through}; extend that with outcomes(through=)."
    if delay.heard_until[0] < snapshot.known_through:
        return f"{why} Rewards seem complete only up to {moment(delay.heard_until[0])}."
    if not settings.auto_window and settings.reports == "auto" and not delay.only_conversions[0]:
        return f"{why} If each gets one final report, {setting(settings, _ALL)} avoids the wait."
    return why
