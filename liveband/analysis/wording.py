"""Sentences about what a verdict rests on."""

from collections.abc import Iterator

from liveband.analysis.attrition import Grade, Uneven
from liveband.analysis.measuring import Measurement
from liveband.config.settings import Settings
from liveband.evidence.arrays import Ints
from liveband.inference.sequential.ratio import RatioTest
from liveband.inputs import durations
from liveband.serving.snapshot import Snapshot

_MOST_NAMES = 4
_WAITS = {
    "silence": "a decision with no report, or with one in parts, may yet earn more; recording "
    "every outcome once and at once, failures too, avoids the wait",
    "placeholders": "every first report so far is 0, which a later reward may replace",
    "parts": "first reports have been followed by further rewards, so they are not final",
    "keys": "some rewards have keys and others do not, so further parts may follow",
    "unloaded": "silence counts only up to the time that the loaded outcomes cover; load newer "
    "ones, or extend it with outcomes(through=)",
}


def moment(time: float) -> str:
    """
    >>> moment(86_400)
    '1970-01-02 00:00 UTC'
    """
    return f"{durations.iso(time)[:16].replace('T', ' ')} UTC"


def change(began: float | None) -> str:
    return "a likely recent change" if began is None else f"a change at about {moment(began)}"


def listed(settings: Settings, places: Ints) -> str:
    names = [repr(settings.arms[place]) for place in places[:_MOST_NAMES]]
    if len(places) > _MOST_NAMES:
        names[-1] = f"{len(places) - _MOST_NAMES + 1:,} other arms"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def ratio(test: RatioTest, snapshot: Snapshot) -> str:
    place, observed, expected = test.example
    arm = snapshot.config.settings.arms[place]
    return (
        "The arms' counts disagree with the logged chances (a sample ratio mismatch): "
        f"{arm!r} had {observed:,.0f} decisions when {expected:,.0f} were expected. "
        "Look for lost or repeated rows, a wrongly declared split, or an import that is not in "
        "the order of assignment."
    )


def missing(uneven: Uneven, settings: Settings) -> str:
    shares = zip(uneven.missing, uneven.arms, strict=True)
    example = " and ".join(f"{share:.1%} for {settings.arms[arm]!r}" for share, arm in shares)
    verb = "seem to be" if uneven.grade is Grade.UNPROVEN else "are"
    found = f"Outcomes {verb} missing unevenly between arms: {example}."
    if uneven.grade is Grade.UNPROVEN:
        return f"{found} More decisions will show whether reports are being lost."
    if uneven.grade is Grade.CERTAIN:
        return f"{found} That can bias the comparison; find out why they go unreported."
    return (
        f"{found} They count as {settings.default_reward:g}, which biases the comparison if they "
        "are lost reports. If that is their true reward, record it."
    )


def left_out(measured: Measurement) -> tuple[str, str]:
    """The rewards that do not count in full, and how to make them."""
    kinds = [
        (measured.late, "late", "lengthen the window with configure(window=...)"),
        (measured.capped, "capped", "raise the cap with configure(cap=...)"),
    ]
    present = [(f"{count:,} {kind}", remedy) for count, kind, remedy in kinds if count]
    counts, remedies = (" and ".join(row[column] for row in present) for column in (0, 1))
    return f"{counts} reward{'s' * (measured.late + measured.capped != 1)}", remedies


def what_was_measured(measured: Measurement, settings: Settings) -> Iterator[str]:
    count, window = int(measured.tracker.decisions[0]), durations.roughly(settings.window)
    if (deposed := measured.tracker.deposed[0]) >= 0:
        yield (
            f"The arms changed places after {settings.arms[deposed]!r} had led, "
            "so only later decisions count."
        )
    if measured.period and count:
        start, end = map(moment, measured.period)
        low, high, _ = measured.bounds
        cap = "" if settings.binary else f", capped to the range {low:.6g} to {high:.6g}"
        yield (
            f"Measured: the reward within a window of {window}{cap * measured.has_scale}, "
            f"averaged over {count:,} decisions from {start} to {end}."
        )
    if measured.late + measured.capped > 0.05 * count:
        rewards, remedy = left_out(measured)
        yield f"To count the {rewards} in full, {remedy}."
    omitted = {
        f"not yet settled (the window is {window})": measured.waiting,
        "without a reward in the window": measured.missing,
        "imported without every arm's chance": measured.unallocated,
    }
    if parts := [f"{number:,} {why}" for why, number in omitted.items() if number]:
        yield f"Decisions left out: {'; '.join(parts)}."
    passed_over = measured.tracker.passed_over
    if measured.waits_for and measured.waiting > passed_over:
        yield f"The verdict waits for the window because {_WAITS[measured.waits_for]}."
    if passed_over:
        yield (
            f"Until their windows end, it assumes the worst of {passed_over:,} with no report, or "
            "with one in parts."
        )
    if measured.uneven and measured.uneven.grade is not Grade.CERTAIN:
        yield missing(measured.uneven, settings)
