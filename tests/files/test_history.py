import dataclasses
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from liveband import Experiment, files
from liveband.errors import InvalidInput, RewardConflict
from liveband.experiment import ledger_of
from liveband.files.history.counts import interleave


def counts(experiment):
    return {row.arm: (row.total, row.decisions) for row in experiment.stats()}


def figures(experiment):
    rows = [dataclasses.asdict(row) for row in experiment.stats()]
    return [row | dict(enumerate(row.pop("interval") or ())) for row in rows]


def test_the_indomethacin_trial(shared_data):
    options = {"unit_column": "patient", "reward_column": "pancreatitis", "goal": "min"}
    for added in (602, 0):
        assert files.import_history("t", shared_data / "indo_rct.csv", **options).decisions == added
    assert counts(Experiment("t")) == {"placebo": (52, 307), "indomethacin": (27, 295)}
    assert Experiment("t").arms[0] == "placebo"


def test_upworthy_counts(shared_data):
    with pytest.raises(InvalidInput, match=r"where=.*'test'"):
        files.import_history("t", shared_data / "upworthy.csv")
    assert not Path("liveband.db").exists()
    files.import_history("t", shared_data / "upworthy.csv", where={"test": 2})
    published = [(16, 1951), (21, 2003), (15, 1907), (44, 1986), (15, 1950)]
    assert list(counts(Experiment("t")).values()) == published
    assert Experiment("t").stats().changed_at is None


@given(st.lists(st.tuples(st.integers(0, 9000), st.floats(0, 1)), min_size=1, max_size=4))
def test_counts_are_spread_evenly(given):
    sizes = np.array([size for size, _ in given]) + np.eye(1, len(given), dtype=int)[0]
    totals = (sizes * [rate for _, rate in given]).astype(int)
    arms, rewards = np.hstack(list(interleave(sizes, totals)))
    for arm, (size, total) in enumerate(zip(sizes, totals, strict=True)):
        own = rewards[arms == arm]
        assert (len(own), own.sum()) == (size, total)
        assert np.allclose(own.cumsum(), np.arange(1, size + 1) * total / max(size, 1), atol=0.51)


def test_only_a_declared_split_informs_a_verdict(mail, save):
    path = save('arm,visitors,conversions\na,"2,000",100\nb,2000,400\n')
    files.import_history(mail(), path)
    files.import_history(mail("declared"), path, split="1/1")
    assert mail().stats()["b"].estimate == pytest.approx(0.2)
    assert (mail().verdict().status, mail("declared").verdict().winner) == ("continue", "b")


def test_counts_in_any_spelling(mail, save):
    files.import_history(mail(), save("arm;visitors;clicks\na;1.951e3;1,6E1\nb;2.003;21,0\n"))
    assert counts(mail()) == {"a": (16, 1951), "b": (21, 2003)}


def test_one_arm_spelled_two_ways_creates_nothing(save):
    with pytest.raises(InvalidInput, match=r"line 3.*spelled 'blue'"):
        files.import_history("t", save("arm,reward\nblue,1\nBlue,0\n"))
    assert not Path("liveband.db").exists()


def test_silent_history_counts_at_once(mail, save):
    files.import_history(mail(), save("arm,reward\na,1\na,\na,\na,0\nb,\n"))
    assert [(row.mean, row.pending) for row in mail().stats()] == [(0.25, 0), (0, 0)]


def test_a_report_with_the_newest_first(mail, save):
    experiment = mail(estimator="constant-alpha:alpha=0.5,initial=0", rewards="number")
    files.import_history(experiment, save("arm,reward,time\na,8,2026-01-02\na,4,2026-01-01\n"))
    assert experiment.stats()["a"].estimate == pytest.approx(5)


@pytest.mark.parametrize("ids", ["unit", "decision", "note"])
def test_a_log_that_has_grown_adds_only_its_new_rows(mail, save, ids):
    lines = [f"{ids},arm,reward,time\n"]
    lines += [f"x{n},{'ab'[n % 2]},{int(n % 3 == 0)},{1_700_000_000 + n}\n" for n in range(6000)]
    assert files.import_history(mail(), save("".join(lines[:5501]))).decisions == 5500
    assert files.import_history(mail(), save("".join(lines).replace(",", ";"))).decisions == 500
    if ids != "note":
        assert files.import_history(mail(), save("".join(lines[:1] + lines[99:]))).decisions == 0
    assert counts(mail()) == {"a": (1000, 3000), "b": (1000, 3000)}


def test_rows_of_one_decision(mail, save):
    experiment = mail(rewards="number")
    files.import_history(
        experiment, save("unit,arm,key,reward\nu,a,1,10\nv,b,,2\nu,a,2,5\nu,a,1,10\n")
    )
    assert counts(experiment) == {"a": (15, 1), "b": (2, 1)}
    assert experiment.choose("u").arm == "a"
    with pytest.raises(RewardConflict, match="line 3"):
        files.import_history(experiment, save("unit,arm,reward\nw,a,1\nv,b,3\n"))
    assert counts(experiment) == {"a": (15, 1), "b": (2, 1)}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("arm,reward\na,1\nB,0\n", {}, "line 3.*Did you mean 'b'.*add_arms="),
        ("arm,reward\na,2\n", {}, "line 2.*binary"),
        ("arm,reward,probability\na,1,0\n", {}, "line 2.*above 0"),
        ("arm,reward,probability\na,1,.9\nb,1,.1\n", {"split": "equal"}, "contradicts"),
        ("arm,reward\na,1\nb,1\n", {"split": "1/0"}, "exactly the arms"),
        ("arm,impressions,clicks\na,5,6\n", {}, "at most the row's count"),
        ("arm,impressions,clicks\na,1e12,6\n", {}, "limit"),
        ("arm,clicked\na,0\n", {}, "reward_column="),
    ],
)
def test_bad_history_adds_nothing(mail, save, content, options, message):
    with pytest.raises(InvalidInput, match=message):
        files.import_history(mail(), save(content), **options)
    assert counts(mail()) == {"a": (0, 0), "b": (0, 0)}


def serve(experiment, clock, units):
    rng = random.Random(units.start)
    for n in units:
        decision = experiment.choose(rng.choice([None, f"=u{n}", f" u{n}", f"1.2E+{n}"]))
        clock.now += 600
        for key in rng.sample("xyz", rng.randrange(3)):
            experiment.record(rng.gauss(5, 4), decision=decision, key=key)
        if n % 17 == 0:
            experiment.record(-1.125, decision=decision, replace=True)


@pytest.mark.parametrize("name", ["ledger.csv", "ledger.jsonl"])
def test_an_export_gives_the_same_stats(mail, clock, name):
    settings = {"policy": "thompson", "estimator": "constant-alpha", "window": "5h"}
    source = mail(arms=[20, "-1.5", 10], rewards="number", **settings)
    serve(source, clock, range(80))
    source.add_arm("new")
    source.pause_arm(10)
    files.export(source, name)
    assert files.import_history("copy", name, db="copy.db").created
    copy = Experiment("copy", db="copy.db", clock=clock)
    for _ in range(2):
        assert figures(copy) == [pytest.approx(row) for row in figures(source)]
        assert copy.verdict().reason == source.verdict().reason
        units = [[row["unit"] for row in files.records(each)] for each in (copy, source)]
        assert units[0] == units[1]
        source.record(3, unit=next(filter(None, units[1])), key="later")
        serve(source, clock, range(len(units[1]), len(units[1]) + 20))
        files.export(source, name)
        assert files.import_history(copy, name).decisions == 20
    assert files.import_history(source, name).decisions == 0


@pytest.mark.parametrize("command", ["import", "outcomes"])
def test_a_killed_load_can_be_run_again(save, command):
    experiment, rows = Experiment("t", ["a", "b"]), 60_000
    if command == "outcomes":
        experiment.choose_many(units=range(rows))
        path = save("unit,reward\n" + "".join(f"{n},{n % 2}\n" for n in range(rows)))
    else:
        path = save("arm,reward\n" + "a,1\nb,0\n" * (rows // 2))
    arguments = [sys.executable, "-m", "liveband", command, "t", path]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as load:
        while load.poll() is None and not ledger_of(experiment).snapshot().rewarded:
            time.sleep(0.002)
        load.kill()
    assert 0 < sum(row.rewards for row in experiment.stats()) < rows
    subprocess.run(arguments, check=True, capture_output=True)
    sums = [(row.decisions, row.rewards, row.total) for row in experiment.stats()]
    assert np.sum(sums, axis=0).tolist() == [rows, rows, rows / 2]


def test_an_export_into_an_experiment_made_beforehand(mail):
    source = mail(arms=["a", "b", "c"])
    source.choose_many(30)
    source.pause_arm("c")
    files.export(source, "ledger.csv")
    copy = mail("copy", ["a", "b", "c"])
    assert not files.import_history(copy, "ledger.csv").notes
    assert copy.stats().arms == source.stats().arms
    (note,) = files.import_history(mail("other", ["a", "b", "c"], window="2d"), "ledger.csv").notes
    assert "in window" in note


def test_two_imports_of_one_log_at_once_count_it_once(mail, save):
    experiment, path = mail(), save("arm,reward\n" + "a,1\nb,0\n" * 20_000)
    rivals = []

    def overtake(done, _):
        if 0.3 < done < 1 and not rivals:
            rivals.append(files.import_history(mail(), path))

    first = files.import_history(experiment, path, progress=overtake)
    assert (first.decisions, rivals[0].decisions) == (10_000, 30_000)
    assert [row.decisions for row in experiment.stats()] == [20_000, 20_000]
