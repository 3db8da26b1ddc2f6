"""The operating characteristics of a trial's protocol, beside a fixed equal trial."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from liveband.config.protocol import Trial
from liveband.config.settings import DAY, Settings
from liveband.display.text import quoted
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm, Floats, Ints
from liveband.inference.trial.rules import Rules
from liveband.sim.design import search
from liveband.sim.design.brief import Brief, Progress, without_effect
from liveband.sim.design.results import (
    CLEARLY,
    FIXED,
    NULL,
    PLANNED,
    TREND,
    Bias,
    Design,
    Performance,
    Spread,
    amount,
    trend_warning,
)
from liveband.sim.design.trial_outcomes import Truth
from liveband.sim.design.trial_runs import TrialRuns, simulate_trials

_PROPOSED_LOOKS = 5
_MOST_DROPOUT = 0.45


def design_trial(
    name: str,
    settings: Settings,
    truth: Truth,
    size: int,
    brief: Brief,
    progress: Progress,
) -> Design:
    """Each scenario replaces the means of `truth`. Without looks, new ones end at `size`."""
    rules = Rules.of(settings)
    declared, arms = rules.trial, len(settings.arms)
    _check(truth, brief)
    random = np.random.default_rng(brief.seed)
    bench = _Bench(settings.arms, truth, brief, progress, random)

    if not declared.looks:
        # An adaptive allocation moves only at looks, so it needs several.
        every = size if rules.weights else max(math.ceil(size / _PROPOSED_LOOKS), 2)
        rules = replace(rules, trial=replace(declared, looks={"every": every, "last": size}))
    if brief.calibrate:
        rules = bench.calibrated(bench.sized(rules))
    rules = bench.sized(rules)
    fixed = _fixed_equal(rules, arms, brief.alpha)
    fixed = bench.sized(bench.calibrated(fixed))

    rows = tuple(
        bench.measure(design, scenario, each)
        for scenario in brief.scenarios
        for design, each in ((PLANNED, rules), (FIXED, fixed))
    )
    before, after = declared.to_dict(), rules.trial.to_dict()
    result = Design(
        name=name,
        arms=settings.arms,
        binary=settings.binary,
        settings=settings.to_dict(),
        seed=brief.seed,
        alpha=brief.alpha,
        performance=rows,
        trial=after,
        changes="\n".join(f"{k} = {json.dumps(v)}" for k, v in after.items() if v != before[k]),
    )
    return replace(
        result, warnings=_warnings(result, brief, rules), findings=_findings(result, brief, rules)
    )


def _check(truth: Truth, brief: Brief) -> None:
    strata = truth.strata
    if truth.dropout.max() > _MOST_DROPOUT:
        raise InvalidInput(f"A look needs most outcomes, so dropout can be at most {_MOST_DROPOUT}")
    for scenario, means in brief.scenarios.items() if truth.noise is None else ():
        if means.min() + min(strata.shifts) < 0 or means.max() + max(strata.shifts) > 1:
            raise InvalidInput(
                f"Under {quoted(scenario)}, a stratum's shift takes its rate outside 0 to 1; "
                "make the shifts smaller, or the trend in [design]"
            )


def _fixed_equal(rules: Rules, arms: int, alpha: float) -> Rules:
    """The same question, asked once at the end of an equal split."""
    every = np.ones((1, arms), dtype=bool)
    one_sided = rules.trial.common_control and not rules.thresholds(-1, every)[1].any()
    trial = replace(
        rules.trial,
        looks=rules.trial.sizes[-1:],
        superiority=1 - alpha / arms,
        spending=None,
        alpha=Trial.alpha,
        inferiority=0 if one_sided or not rules.trial.common_control else None,
        block_repeats=rules.trial.block_repeats or Trial.block_repeats,
    )
    return Rules(trial, rules.analysis, weights=(1 / arms,) * arms)


@dataclass
class _Bench:
    """Each simulation gets its own random stream, so the final figures come from fresh runs."""

    arms: tuple[Arm, ...]
    truth: Truth
    brief: Brief
    progress: Progress
    random: np.random.Generator
    done: int = 0

    @property
    def calibration_runs(self) -> int:
        """Enough for about 200 false winners at each step, unless that would be slow."""
        alpha, runs = self.brief.alpha, self.brief.runs
        return math.ceil(max(runs, 20 / alpha, min(200 / alpha, 5 * runs)))

    @property
    def total(self) -> int:
        """About how many runs there will be."""
        brief = self.brief
        searching = self.calibration_runs + 2 * brief.runs * bool(brief.power)
        if brief.calibrate:
            searching += self.calibration_runs + brief.runs * bool(brief.power)
        return searching * search.EFFORT + 2 * len(brief.scenarios) * brief.runs

    def run(self, rules: Rules, scenario: str, runs: int) -> TrialRuns:
        def advance(finished: int) -> None:
            self.done += finished
            self.progress(min(self.done / self.total, 1.0))

        truth = replace(self.truth, means=self.brief.scenarios[scenario])
        return simulate_trials(rules, truth, runs, self.random.spawn(1)[0], advance)

    def calibrated(self, rules: Rules) -> Rules:
        def error(trial: Trial, runs: int) -> float:
            ended = self.run(replace(rules, trial=trial), NULL, runs)
            return float(np.mean(ended.winner >= 0))

        arms, runs = len(self.arms), self.calibration_runs
        found = search.calibrate(rules.trial, arms, self.brief.alpha, runs, error)
        return replace(rules, trial=found)

    def sized(self, rules: Rules) -> Rules:
        if not self.brief.power:
            return rules
        scenario = self.brief.alternatives[0]
        right = _right_winners(self.brief.scenarios[scenario], rules)

        def power(trial: Trial, runs: int) -> float:
            ended = self.run(replace(rules, trial=trial), scenario, runs)
            return float(np.isin(ended.winner, right).mean())

        found = search.size_for(rules.trial, self.brief.power, self.brief.runs, power)
        return replace(rules, trial=found)

    def measure(self, design: str, scenario: str, rules: Rules) -> Performance:
        runs, over_time = self.brief.runs, self.brief.scenarios[scenario]
        ended = self.run(rules, scenario, runs)
        means, sizes = over_time.mean(axis=0), ended.patients.sum(axis=1)
        differ = scenario in self.brief.alternatives
        analysis = rules.analysis
        best = analysis.sign * means == (analysis.sign * means).max()
        total = float(ended.expected_total.mean())
        ideal = float((sizes * ended.truths[:, best.argmax()]).mean())
        days = None
        if self.brief.per_day:
            lost = self.truth.dropout.any() and not analysis.timed
            waits = rules.trial.follow_up_seconds + lost * rules.trial.grace_seconds
            analysed = np.array(rules.trial.sizes)[ended.last_look]
            days = Spread.of(analysed / self.brief.per_day + waits / DAY)
        right = np.isin(ended.winner, _right_winners(over_time, rules))
        failures = total if analysis.goal == "min" else float(sizes.mean()) - total
        return Performance.of(
            *(over_time, ended.status, ended.winner, sizes),
            design=design,
            scenario=scenario,
            power=float(right.mean()) if differ else None,
            days=days,
            share_on_best=float(np.mean(ended.patients @ best / sizes)) if differ else None,
            given_up=analysis.sign * (ideal - total) if differ else 0.0,
            failures=failures if analysis.binary else None,
            mean_outcome=float(np.mean(ended.expected_total / sizes)),
            selected=tuple((np.bincount(ended.selected, None, len(means)) / runs).tolist()),
            waited=float(ended.waited.mean()),
            bias=tuple(self._biases(ended, timed=analysis.timed)),
        )

    def _biases(self, ended: TrialRuns, *, timed: bool) -> Iterator[Bias]:
        truths = ended.truths
        if timed:  # differences are then between the logarithms of hazards
            truths = np.log(-np.log1p(-np.clip(truths, 1e-12, 1 - 1e-12)))
        for place, arm in () if timed else enumerate(self.arms):
            yield Bias.of(arm, None, ended.estimates[:, place] - truths[:, place])
        errors = ended.differences - (truths - truths[:, :1])
        for place, arm in enumerate(self.arms[1:], 1):
            yield Bias.of(arm, self.arms[0], errors[:, place])


def _right_winners(over_time: Floats, rules: Rules) -> Ints:
    """The best arms; or, against a common control, all that beat it or its margin."""
    means, sign = over_time.mean(axis=0), rules.analysis.sign
    better = sign * (means - without_effect(means[None, :1], len(means), rules)[0]) > 0
    use_better = rules.trial.common_control and better.any()
    return np.flatnonzero(better if use_better else sign * means == (sign * means).max())


def _warnings(result: Design, brief: Brief, rules: Rules) -> tuple[str, ...]:
    null = result.under(NULL)
    warnings = trend_warning(null, result.under(TREND), brief.scenarios[TREND])
    if warnings and not rules.analysis.adjusted:
        warnings[0] += ' Remove adjust = "none", so that only concurrent patients are compared.'
    if null.waited > brief.alpha:
        warnings.append(
            f"Outcomes go missing so unevenly that a look waits in {null.waited:.0%} of trials. "
            "These figures assume that each such look is held anyway."
        )
    if null.winner - brief.alpha > CLEARLY * null.error_of(brief.alpha):
        remedy = "Try more runs." if brief.calibrate else "Calibrate it, with calibrate=True."
        warnings.append(
            f"The type I error is {null.winner:.1%}, above alpha = {brief.alpha:g}. {remedy}"
        )
    reached = result.power or 0.0
    if brief.power and brief.power - reached > 0.01 + CLEARLY * null.error_of(brief.power):
        warnings.append(
            f"No size was found with a power of {brief.power:.0%}; this one has {reached:.1%}. "
            "The best arms may be tied, or another rule may end the trial first."
        )
    if result.changes:
        warnings.append(
            "These figures are for a changed protocol. Put the changed lines in the spec's "
            "[trial] table before you serve it."
        )
    return tuple(warnings)


def _findings(result: Design, brief: Brief, rules: Rules) -> tuple[str, ...]:
    null = result.under(NULL)
    fresh = " fresh" if result.changes else ""
    findings = [
        f"Type I error {null.winner:.1%} in {brief.runs:,}{fresh} runs, and "
        f"{result.under(TREND).winner:.1%} with a time trend. "
        f"The trial enrols at most {rules.trial.sizes[-1]:,} patients."
    ]
    for scenario in brief.alternatives:
        planned, fixed = result.under(scenario), result.under(scenario, FIXED)
        findings.append(
            f"Under {quoted(scenario)}: power {planned.power:.1%} with "
            f"{amount(planned.sample_size.mean)} patients on average. A fixed equal trial at "
            f"alpha = {brief.alpha:g} has {fixed.power:.1%} with {amount(fixed.sample_size.mean)}."
        )
    if brief.per_day is None and len(rules.trial.looks) > 1 and rules.trial.follow_up_seconds:
        findings.append(
            "Without arrivals in [world], nobody is taken to enrol while a look waits for "
            "follow-up, so a real trial will be larger when it stops."
        )
    return tuple(findings)
