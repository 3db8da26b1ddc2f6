"""The International Stroke Trial's patients drive a served trial of heparin."""

import csv
from collections import deque

import numpy as np
import pytest
from scipy import integrate, stats
from support import liveband

from liveband import Experiment, Trial
from liveband.errors import ExperimentClosed

ARMS = ["none", "low", "medium"]
LOOKS = [2000, 4000, 8000, 12_000, 16_000, 19_435]


def chances_of_lowest(deaths, counts):
    beliefs = [stats.beta(1 + d, 1 + n - d) for d, n in zip(deaths, counts, strict=True)]
    x = np.linspace(0.02, 0.2, 20_001)
    above = np.array([belief.sf(x) for belief in beliefs])
    return np.array(
        [
            integrate.simpson(belief.pdf(x) * np.delete(above, arm, axis=0).prod(axis=0), x=x)
            for arm, belief in enumerate(beliefs)
        ]
    )


@pytest.mark.parametrize(
    ("policy", "rules"),
    [
        ("fixed:weights=2/1/1", {"superiority": 0.999}),
        ("thompson", {"superiority": 0.99, "inferiority": 0.1, "min_share": 0.2, "soften": 0.5}),
    ],
)
def test_looks_match_a_calculation_from_the_export(shared_data, sqlite_db, clock, policy, rules):
    real = {arm: deque() for arm in ARMS}
    with open(shared_data / "ist.csv", newline="") as file:
        for row in csv.DictReader(file):
            real[row["heparin"]].append(int(row["dead_14_days"]))
    protocol = Trial("14d", looks=LOOKS, adjust="none", **rules)
    trial = Experiment(
        "ist", ARMS, db=sqlite_db, goal="min", policy=policy, trial=protocol, clock=clock, seed=1
    )

    # Deaths are reported at once, and survivals after 14 days. An arm whose real patients have
    # run out leaves its further ones without an outcome.
    survivors = deque()
    for first in range(0, LOOKS[-1] + 8 * 65, 65):
        if len(survivors) == 2:
            due = survivors.popleft()
            trial.record_many([0] * len(due), decisions=due)
        try:
            patients = trial.choose_many(units=range(first, min(first + 65, LOOKS[-1])))
        except ExperimentClosed:
            patients = []
        died = {patient: real[patient.arm].popleft() for patient in patients if real[patient.arm]}
        trial.record_many([1] * sum(died.values()), decisions=[p for p in died if died[p]])
        survivors.append([patient for patient in died if not died[patient]])
        clock.advance(7 * 86_400)
    trial.unblind("Final analysis")

    liveband("export", "ist", "-o", "ist.csv", "--db", sqlite_db)
    with open("ist.csv", newline="", encoding="utf-8-sig") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["unit"]))
    looks = [entry.detail for entry in trial.history() if entry.action == "look"]
    assert [look["patients"] for look in looks] == LOOKS[: len(looks)] and len(looks) > 1
    active, status = np.arange(3), "continue"
    for look in looks:
        assert status == "continue"
        known = [row for row in rows[: look["patients"]] if row["reward"]]
        outcomes = [[float(row["reward"]) for row in known if row["arm"] == arm] for arm in ARMS]
        deaths, counts = np.array([(sum(own), len(own)) for own in outcomes]).T
        assert [(arm["total"], arm["outcomes"]) for arm in look["arms"]] == list(
            zip(deaths, counts, strict=True)
        )
        best = chances_of_lowest(deaths[active], counts[active])
        logged = [look["arms"][arm]["chance_of_best"] for arm in active]
        assert logged == pytest.approx(best, abs=1e-5)
        while best.min() < look["inferiority"]:
            active = active[best >= look["inferiority"]]
            best = chances_of_lowest(deaths[active], counts[active])
        assert [arm["dropped"] is None for arm in look["arms"]] == [a in active for a in range(3)]
        last = "inconclusive" if look["patients"] == LOOKS[-1] else "continue"
        status = "winner" if best.max() > look["superiority"] else last
        assert look["status"] == status
    assert trial.verdict().status == status != "continue"
    if policy != "thompson":
        assert len(rows) == 19_435
