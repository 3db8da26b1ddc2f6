"""What a trial shows of arms that were paused or dropped."""

import numpy as np
import pytest

from liveband import Experiment, Trial
from liveband.errors import ExperimentClosed
from liveband.report import page_for


def started(arms):
    protocol = Trial(0, looks=[200, 400, 600])
    options = {"goal": "min", "policy": "fixed", "seed": 1}
    return Experiment("t", list(arms), db=":memory:", trial=protocol, **options)


def wave(trial, risks):
    patients = trial.choose_many(200)
    for arm, risk in risks.items():
        if own := [patient for patient in patients if patient.arm == arm]:
            trial.record_many(np.arange(len(own)) < risk * len(own), decisions=own)


def test_the_closed_report_says_who_sat_out_and_when_an_arm_was_dropped():
    risks = {"a": 0.2, "b": 0.2, "c": 0.2, "d": 0.9}
    trial = started(risks)
    wave(trial, risks)
    trial.pause_arm("b", reason="Safety")
    wave(trial, risks)
    closed = trial.closed_report("Meeting")
    shown = [row[-2] for row in closed.verdict.analyses().rows]
    assert shown[3] == "0.0000, dropped at look 1"
    assert (shown[5], shown[7]) == ("paused", "dropped at look 1")
    assert closed.verdict.looks[1].chances[1] is None
    assert "was dropped at look 1, for inferiority" in page_for(closed)
    assert "dropped" not in repr(trial.verdict())


def test_pausing_the_others_does_not_tell_whether_an_arm_was_dropped():
    seen = []
    for risk in (0.2, 0.9):
        risks = {"a": risk, "b": 0.2, "c": 0.2}
        trial = started(risks)
        wave(trial, risks)
        for arm in "bc":
            trial.pause_arm(arm, reason="Safety")
        with pytest.raises(ExperimentClosed) as refusal:
            trial.choose("ann")
        seen.append((str(refusal.value), trial.stats().status))
        trial.resume_arm("b", reason="Cleared")
        assert trial.choose("ann").arm in "ab"
        assert (trial.closed_report("Check").stats["a"].status == "retired") == (risk > 0.5)
    assert seen[0] == seen[1]
