from pathlib import Path

import pytest

from liveband import Experiment, Trial, files
from liveband.errors import (
    ConfigConflict,
    ExperimentClosed,
    InvalidInput,
    RewardConflict,
    UnknownDecision,
)

DAY = 86_400
LIST = "Name,Unit\nAnn,ann@x.com\n=cmd(),007\nCy,7\nDi,+4915\n"


def summed(experiment, field):
    return sum(getattr(row, field) for row in experiment.stats())


def tally(result):
    return result.recorded, result.duplicate, result.unknown, result.late


@pytest.fixture
def sent(mail, save):
    def sent(**settings):
        experiment = mail(**settings)
        files.assign(experiment, save(LIST, "list.csv"), "send.csv")
        return experiment

    return sent


def test_assign_keeps_columns_and_repeats(sent, rows_in):
    experiment = sent()
    rows, first = rows_in("send.csv"), Path("send.csv").read_bytes()
    assert list(rows[0]) == ["Name", "Unit", "arm", "decision", "probability"]
    assert [row["Name"] for row in rows] == ["Ann", "'=cmd()", "Cy", "Di"]
    assert experiment.choose("+4915").id == rows[3]["decision"]
    experiment.retire_arm(rows[0]["arm"])
    experiment.close_enrolment()
    for path in ("list.csv", "send.csv"):
        assert files.assign(experiment, path, "again.csv").new == 0
        assert Path("again.csv").read_bytes() == first


def test_a_closed_experiment_refuses_newcomers(sent, save):
    experiment = sent()
    experiment.close_enrolment()
    with pytest.raises(ExperimentClosed, match="eve"):
        files.assign(experiment, save(LIST + "Eve,eve\n"), "out.csv")
    assert not Path("out.csv").exists()


def test_a_bad_row_far_down_assigns_nobody(mail, save):
    units = "".join(f"u{n}\n" for n in range(6000))
    with pytest.raises(InvalidInput, match="line 6002"):
        files.assign(mail(), save(f"unit\n{units}1.2E+11\n"), "out.csv")
    assert summed(mail(), "decisions") == 0


def test_assign_spares_a_column_of_the_users_own(mail, save):
    with pytest.raises(InvalidInput, match="Rename"):
        files.assign(mail(), save("unit,decision\na,approved\n"), "out.csv")


def test_a_list_of_converters_uploaded_on_friday(sent, save, clock):
    experiment = sent(window="1d")
    clock.now += 4 * DAY
    path = save("unit\nann @x.com\n007\n'+4915\n007\nzed\n")
    assert tally(files.outcomes(experiment, path, dry_run=True)) == (2, 1, 2, 0)
    assert summed(experiment, "rewards") == 0
    result = files.outcomes(experiment, path, unknown_output="unknown.csv")
    assert tally(result) == (2, 1, 2, 0)
    assert [(r.line, r.near) for r in result.unknown_rows] == [(2, "ann@x.com"), (6, None)]
    assert Path("unknown.csv").read_text() == "line,id,near\n2,ann @x.com,ann@x.com\n6,zed,\n"
    assert tally(files.outcomes(experiment, path)) == (0, 3, 2, 0)
    assert (summed(experiment, "total"), summed(experiment, "pending")) == (2, 0)


def test_only_a_rows_own_time_makes_it_late(sent, save, clock):
    experiment = sent(window="1d")
    clock.now += 4 * DAY
    days = "unit,date\nann@x.com,2026-03-02\n007,2026-03-03\n7,2026-03-04\n+4915,2026-03-01\n"
    result = files.outcomes(experiment, save(days))
    assert tally(result) == (2, 0, 1, 1)
    assert result.unknown_rows[0].before_decision


def test_silence_counts_only_as_far_as_the_outcomes_reach(mail, save, clock):
    experiment = mail(window="3d")
    clock.now += 9 * DAY
    files.assign(experiment, save(LIST), "send.csv", sent_at="2026-03-02 09:00")
    assert summed(experiment, "pending") == 4
    files.outcomes(experiment, save("unit\n007\n"), through="2026-03-04")
    assert summed(experiment, "pending") == 3
    files.outcomes(experiment, save("unit\n"), through="2026-03-05")
    assert summed(experiment, "pending") == 0


def test_a_send_has_not_failed_before_its_outcomes_are_loaded(sent, clock):
    experiment = sent(window="1d")
    clock.now += 4 * DAY
    assert summed(experiment, "pending") == 4


def test_a_later_sent_at_is_not_ignored_in_silence(mail, save):
    path = save(LIST)
    for day, notes in (("2026-03-03", 0), ("2026-03-03", 0), ("2026-03-04", 1)):
        assert len(files.assign(mail(), path, "send.csv", sent_at=day).notes) == notes


def test_the_order_of_a_list_is_no_drift(mail, save, clock):
    experiment, units = mail(), [f"u{n}\n" for n in range(2000)]
    files.assign(experiment, save("unit\n" + "".join(units)), "send.csv")
    clock.now += 4 * DAY
    files.outcomes(experiment, save("unit\n" + "".join(units[:400])))
    assert experiment.stats().changed_at is None
    assert [row.estimate for row in experiment.stats()] == pytest.approx([0.2, 0.2], abs=0.04)


def test_each_row_of_a_long_list_gets_its_own_decision(save, rows_in):
    experiment = Experiment("long", ["a", "b"])
    listed = [(str(n), f"u{n % 52_000}") for n in range(56_000)]
    path = save("n,unit\n" + "".join(f"{n},{unit}\n" for n, unit in listed))
    assert files.assign(experiment, path, "send.csv").new == 52_000
    logged = {row["unit"]: (row["arm"], row["decision"]) for row in files.records(experiment)}
    expected = [(n, unit, *logged[unit], "0.5") for n, unit in listed]
    assert [tuple(row.values()) for row in rows_in("send.csv")] == expected


def test_rounds_draw_afresh_and_keep_their_own_outcomes(mail, save, clock, rows_in):
    experiment, converters = mail(), save("unit\n007\n", "converters.csv")
    files.assign(experiment, save(LIST), "one.csv", round=1)
    assert files.outcomes(experiment, converters).recorded == 1
    clock.now += 7 * DAY
    assert files.assign(experiment, "in.csv", "two.csv", round=2).new == 4
    files.assign(experiment, "in.csv", "again.csv", round=1)
    assert rows_in("again.csv") == rows_in("one.csv") != rows_in("two.csv")
    assert files.outcomes(experiment, converters).duplicate == 1
    assert files.outcomes(experiment, converters, round=2).recorded == 1
    files.outcomes(experiment, save("unit,time\n7,2026-03-02 12:00\nann@x.com,2026-03-09 12:00\n"))
    earned = {(row["unit"], row["round"]) for row in files.records(experiment) if row["reward"]}
    assert earned == {("007", "1"), ("007", "2"), ("7", "1"), ("ann@x.com", "2")}


def test_two_purchases_or_one_sent_twice(sent, save):
    experiment = sent(rewards="number")
    orders = "unit;key;reward\n007;a;10\n007;b;5,5\n007;a;10\n7;;\n"
    result = files.outcomes(experiment, save(orders))
    assert (tally(result), result.blank) == ((2, 1, 0, 0), 1)
    assert tally(files.outcomes(experiment, save(orders + "7;c;1\n"))) == (1, 3, 0, 0)
    assert summed(experiment, "total") == 16.5


def test_a_conflict_across_chunks_records_nothing(mail, save):
    experiment = mail(rewards="number")
    experiment.choose_many(units=range(12_000))
    path = save("unit,reward\n11999,1\n" + "".join(f"{n},2\n" for n in range(12_000)))
    with pytest.raises(RewardConflict, match=r"line 12002, column 'reward', value 2.*key_column="):
        files.outcomes(experiment, path)
    assert summed(experiment, "rewards") == 0
    files.outcomes(experiment, path, replace=True)
    assert summed(experiment, "total") == 24_000


def test_outcomes_by_decision(sent, save, rows_in, mail):
    experiment, foreign = sent(), mail("other").choose().id
    own = rows_in("send.csv")[0]["decision"]
    path = save(f"decision,unit,reward\n{own},,yes\n{foreign},7,yes\njunk,,yes\n,007,FALSE\n")
    assert tally(files.outcomes(experiment, path)) == (2, 0, 2, 0)
    assert summed(experiment, "total") == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("unit,bought\n007,yes\n7,no\n", "'bought'.*reward_column="),
        ("unit,spent\n007,12.5\n7,0\n", "'spent'.*reward_column="),
        ("unit,reward\n007,1\n7,0.5\n", "line 3, column 'reward', value '0.5'"),
    ],
)
def test_non_converters_are_never_taken_for_converters(sent, save, content, message):
    experiment = sent()
    with pytest.raises(InvalidInput, match=message):
        files.outcomes(experiment, save(content))
    assert summed(experiment, "rewards") == 0


def test_a_trial_from_spreadsheets(mail, save, rows_in, clock):
    trial = mail(trial=Trial(follow_up="14d"))
    files.assign(trial, save("unit,site\np1,UM\np2,IU\n"), "out.csv", stratum_column="site")
    assert "probability" not in rows_in("out.csv")[0]
    clock.now += 20 * DAY
    with pytest.raises(UnknownDecision, match="line 3"):
        files.outcomes(trial, save("unit,reward\np1,1\np9,0\n"))
    assert files.outcomes(trial, save("unit,reward\np1,1\np2,\n")).recorded == 1
    with pytest.raises(RewardConflict, match="line 2"):
        files.outcomes(trial, save("unit,reward\np1,0\n"))
    files.export(trial, "ledger.csv")
    assert list(rows_in("ledger.csv")[0]) == ["decision", "unit", "time", "stratum"]
    assert "reward" not in next(files.records(trial))
    with pytest.raises(ConfigConflict, match="blinded"):
        files.evaluate(trial, "fixed")
    with pytest.raises(ConfigConflict, match="protocol"):
        files.import_history(trial, save("arm,reward\na,1\n"))
    trial.unblind("the end")
    assert [row["reward"] for row in files.records(trial)] == [1, None]


def test_the_send_itself_is_not_taken_for_converters(sqlite_db, tmp_path):
    experiment = Experiment("mail", ["a", "b"], db=sqlite_db)
    (tmp_path / "list.csv").write_text("unit\n" + "".join(f"u{i}\n" for i in range(30)))
    files.assign(experiment, "list.csv", "send.csv")
    with pytest.raises(InvalidInput, match="reward=1"):
        files.outcomes(experiment, "send.csv")
    assert sum(row.rewards for row in experiment.stats()) == 0
    assert files.outcomes(experiment, "send.csv", reward=1).recorded == 30
