"""However a history is ordered, cut up or repeated, each person and each visit counts once."""

import csv
import random
from collections import Counter
from operator import itemgetter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from liveband import Experiment, files
from liveband.errors import InvalidInput

START, DAY = 1_772_409_600, 86_400
quick = settings(
    derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck)
)


def totals(experiment):
    return {row.arm: (row.total, row.decisions) for row in experiment.stats()}


def table(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [header.split(","), *rows])


def rearranged(rows, rng):
    column = rng.randrange(len(rows[0]))
    by_column = sorted(rows, key=lambda row: str(row[column]), reverse=rng.random() < 0.5)
    return rng.choice([by_column, rng.sample(rows, len(rows))])


def pieces(rows, rng):
    """Files that cover the rows between them, in any order, some of them twice."""
    rows, cut = rearranged(rows, rng), rng.randrange(len(rows))
    parts = [part for part in (rows[:cut], rows[cut:]) if part]
    return [*rng.sample(parts, len(parts)), rearranged(rng.choice([rows, *parts]), rng)]


visits = st.lists(
    st.tuples(st.integers(0, 9), st.integers(0, 1), st.integers(0, 3)), min_size=1, max_size=30
)


@quick
@given(visits, st.booleans(), st.randoms(use_true_random=True))
def test_visits_give_one_decision_for_each_person(save, visits, dated, rng):
    rows = [(f"u{n}", "ab"[n % 2], bought, START + day * DAY) for n, bought, day in visits]
    experiment = Experiment("t", ["a", "b"], db=":memory:")
    for part in pieces(rows, rng):
        path = save(table("unit,arm,reward," + ("time" if dated else "seen"), part))
        files.import_history(
            experiment, path, split="equal" if len({r[1] for r in part}) > 1 else None
        )
    people = {arm: {row[0] for row in rows if row[1] == arm} for arm in "ab"}
    buyers = {row[0] for row in rows if row[2]}
    assert totals(experiment) == {arm: (len(own & buyers), len(own)) for arm, own in people.items()}


@quick
@given(visits, st.randoms(use_true_random=True))
def test_orders_add_up_once(save, orders, rng):
    experiment = Experiment("t", ["a", "b"], db=":memory:", rewards="number")
    arms = {n: decision.arm for n, decision in enumerate(experiment.choose_many(units=range(10)))}
    rows = [(n, f"o{key}", 10 * size + paid) for key, (n, paid, size) in enumerate(orders)]
    for part in pieces(rows, rng):
        files.outcomes(experiment, save(table("unit,key,reward", part)))
    expected = {arm: sum(row[2] for row in rows if arms[row[0]] == arm) for arm in "ab"}
    assert {row.arm: row.total for row in experiment.stats()} == expected


@quick
@given(visits, st.randoms(use_true_random=True))
def test_a_list_enrols_each_person_once(save, listed, rng):
    experiment = Experiment("t", ["a", "b"], db=":memory:")
    rows = [(f"{'uU'[capital]}{n}@x.com", note) for n, capital, note in listed]
    for part in pieces(rows, rng):
        files.assign(experiment, save(table("unit,note", part)), "send.csv")
    enrolled = sorted(row["unit"].lower() for row in files.records(experiment))
    assert enrolled == sorted({unit.lower() for unit, _ in rows})


@quick
@given(visits, st.booleans(), st.randoms(use_true_random=True))
def test_rows_without_ids_count_once_in_any_order(save, visits, dated, rng):
    rows = [("ab"[n % 2], bought, START + day * DAY) for n, bought, day in visits]
    header = "arm,reward," + ("time" if dated else "seen")
    experiment = Experiment("t", ["a", "b"], db=":memory:")
    first = rows[: rng.randrange(len(rows)) + 1]
    for part in (first, first, rows, rows):
        path = save(table(header, rearranged(part, rng)))
        files.import_history(experiment, path, earlier="included" if part is rows else None)
    counts, sums = Counter(row[0] for row in rows), Counter(row[0] for row in rows if row[1])
    assert totals(experiment) == {arm: (sums[arm], counts[arm]) for arm in "ab"}


def test_reports_that_overlap_in_time_need_no_option(mail, save):
    rng = random.Random(1)
    rows = [(rng.choice("ab"), rng.randrange(2), START + n // 100 * DAY) for n in range(900)]
    for start, stop in ((0, 450), (220, 700), (700, 900), (0, 900), (300, 500)):
        files.import_history(
            mail(), save(table("arm,reward,date", rearranged(rows[start:stop], rng)))
        )
    assert sum(count for _, count in totals(mail()).values()) == 900


def test_one_days_rows_from_two_shops_are_not_taken_for_repeats(mail, save):
    rows = [("a", 0, START)] * 9 + [("b", 1, START)] * 4
    files.import_history(mail(), save(table("arm,reward,date", rows)))
    path = save(table("arm,reward,date", rows[2:]))
    with pytest.raises(InvalidInput, match='earlier="separate"'):
        files.import_history(mail(), path)
    for _ in range(2):
        files.import_history(mail(), path, earlier="separate")
    assert totals(mail()) == {"a": (0, 16), "b": (8, 8)}


def test_running_totals_are_not_added_up(mail, save, clock):
    def load(n, a, b, **options):
        path = save(table("arm,impressions,clicks", [("a", n, a), ("b", n, b)]))
        clock.now += DAY
        return files.import_history(mail(), path, split="equal", **options).decisions

    load(2000, 100, 120)
    with pytest.raises(InvalidInput, match='earlier="included"'):
        load(2200, 110, 131)
    assert [load(2200, 110, 131, earlier="included"), load(2000, 100, 120)] == [400, 0]
    load(3200, 160, 190, earlier="included")
    assert totals(mail()) == {"a": (160, 3200), "b": (190, 3200)}
    assert mail().verdict().winner is None
    with pytest.raises(InvalidInput, match="under a new name"):
        load(3200, 170, 190, earlier="included")


@pytest.mark.parametrize("days_in_a_file", [1, 3])
def test_running_totals_with_dates(mail, save, days_in_a_file):
    rows = [(arm, START + n * DAY, 1000 * n, 50 * n) for n in (1, 2, 3) for arm in "ab"]
    for start in range(0, 6, 2 * days_in_a_file):
        path = save(table("arm,date,visitors,clicks", rows[start : start + 2 * days_in_a_file]))
        if start or days_in_a_file > 1:
            with pytest.raises(InvalidInput, match="running totals"):
                files.import_history(mail(), path)
        files.import_history(mail(), path, earlier="included")
    assert totals(mail()) == {"a": (150, 3000), "b": (150, 3000)}
    files.import_history(
        mail(), save(table("arm,date,n,clicks", [("a", START + 4 * DAY, 900, 40)]))
    )
    assert totals(mail())["a"] == (190, 3900)


@pytest.mark.parametrize("time", ["", ",2026-03-01"])
def test_a_sorted_file_is_logged_like_a_shuffled_one(save, time):
    rng = random.Random(2)
    rows = [(arm, int(rng.random() < rate)) for arm, rate in [("a", 0.09), ("b", 0.2)] * 2000]
    logged = []
    for order in (sorted(rows, key=itemgetter(0)), sorted(rows, key=itemgetter(1)), sorted(rows)):
        experiment = Experiment("t", ["a", "b"], db=":memory:")
        content = (
            "arm,reward" + ",date" * bool(time) + "".join(f"\n{a},{r}{time}" for a, r in order)
        )
        files.import_history(experiment, save(content), split="equal")
        logged.append([(row["arm"], row["reward"]) for row in files.records(experiment)])
    assert logged[0] == logged[1] == logged[2]
    assert [row.estimate for row in experiment.stats()] == pytest.approx([0.09, 0.2], abs=0.02)
    assert experiment.verdict().winner == "b" and not experiment.check()


@pytest.mark.parametrize("ids", ["decision", "visit"])
def test_a_verdict_counts_each_person_once(mail, save, ids):
    rows = [
        (f"u{n}", "ab"[n % 2], n % 3 == 0, START - DAY * (20 + k))
        for n in range(40)
        for k in range(3)
    ]
    rows += [("both", arm, 1, START - 20 * DAY) for arm in "ab"]
    numbered = [(f"v{n}", *row) for n, row in enumerate(rows)]
    path = save(table(f"{ids},unit,arm,reward,time", numbered))
    notes = files.import_history(mail(), path, split="equal").notes
    assert mail().verdict().decisions == 40
    assert "1 unit got more than one arm, first on line 123" in " ".join(notes)


def test_amounts_on_a_persons_visits(mail, save):
    experiment, header = mail(rewards="number"), "unit,arm,reward,time"
    rows = [("u", "a", amount, START - day * DAY) for day, amount in enumerate((0, 25, 0))]
    files.import_history(experiment, save(table(header, rows)))
    assert totals(experiment)["a"] == (25, 1)
    with pytest.raises(InvalidInput, match="key_column="):
        files.import_history(
            experiment, save(table(header, [*rows, ("u", "a", 25, START - 5 * DAY)]))
        )


def test_a_file_in_blocks_by_country_is_no_drift(save):
    rng = random.Random(3)
    rates = [("DE", 0.4)] * 2000 + [("US", 0.1)] * 2000
    rows = [(land, rng.choice("ab"), int(rng.random() < rate)) for land, rate in rates]
    files.import_history("t", save(table("country,arm,reward", rows)))
    assert [row.estimate for row in Experiment("t").stats()] == pytest.approx([0.25] * 2, abs=0.03)


def test_a_past_test_does_not_touch_a_live_visitor(mail, save):
    experiment = mail()
    live = experiment.choose("u")
    rows = [("u", live.arm, 1, START - 30 * DAY)]
    assert (
        files.import_history(experiment, save(table("unit,arm,reward,time", rows))).decisions == 1
    )
    assert experiment.choose("u").id == live.id
    assert [row["reward"] for row in files.records(experiment)] == [None, 1]


@pytest.mark.parametrize("arms", [3, 101])
def test_any_rows_of_an_export_import_right(clock, rows_in, arms):
    source = Experiment("t", range(arms), window="3d", policy="top-two", clock=clock, seed=1)
    for day in range(4):
        made = source.choose_many(units=range(50 * day, 50 * day + 50))
        source.record_many([int(d.arm == 1) for d in made], decisions=made)
        clock.now += 4 * DAY
    files.export(source, "all.csv")
    kept = [row for row in rows_in("all.csv")[1:] if int(row["unit"]) % 3]
    with open("some.csv", "w", newline="") as stream:
        writer = csv.DictWriter(stream, kept[0])
        writer.writeheader()
        writer.writerows(sorted(kept, key=lambda row: row["reward"]))
    if arms > 100:
        with pytest.raises(InvalidInput, match="where="):
            files.import_history("copy", "some.csv")
        files.import_history("copy", "all.csv", where={"unit": [row["unit"] for row in kept]})
    else:
        files.import_history("copy", "some.csv")
    copy = Experiment("copy", clock=clock)
    assert copy.settings == source.settings
    files.export(copy, "copy.csv")
    fields = ("unit", "arm", "probability", "reward", "time")
    assert [[row[n] for n in fields] for row in rows_in("copy.csv")] == [
        [row[n] for n in fields] for row in kept
    ]
    assert all(row["allocation"] for row in rows_in("copy.csv"))
