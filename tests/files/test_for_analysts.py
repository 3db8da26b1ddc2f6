"""Exports and data frames, with metrics and context."""

import sys
import uuid
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from liveband import Experiment, InvalidInput, Metric, MissingExtra, Trial, files
from liveband.experiment import ledger_of
from liveband.inputs import contexts

DAY = 86_400
FORMATS = ["csv", "jsonl", "parquet"]
METRICS = {
    "revenue": Metric("number", window="2d"),
    "orders": Metric("number"),
    "latency": Metric("mean", goal="min"),
    "basket": Metric("ratio", of="revenue", per="orders", guardrail=0.5),
}


def stored_contexts(experiment):
    return [context for page in ledger_of(experiment).pages() for context in page.contexts]


def run_shop(shop, clock, days=4, visitors=150):
    rng = np.random.default_rng(1)
    for day in range(days):
        units = list(range(day * visitors, (day + 1) * visitors))
        known = [
            {"zip": ["01067", "10115"][u % 2], "spent": u % 13 * 1.5, "new": u % 3 == 0}
            for u in units
        ]
        shop.choose_many(units=units, contexts=known)
        clock.now += 60
        buyers = [u for u in units if rng.random() < 0.4]
        shop.record_many([1] * len(buyers), units=buyers)
        for order, some in enumerate((buyers, buyers[::4])):
            keys = [f"{u}-{order}" for u in some]
            amounts = rng.gamma(2, 20, len(some)).round(2)
            shop.record_many(amounts, units=some, keys=keys, metric="revenue")
            shop.record_many([1] * len(some), units=some, keys=keys, metric="orders")
        readings = units + units[::2] + units[::4]
        shop.record_many(rng.integers(99, 102, len(readings)), units=readings, metric="latency")
        clock.now += DAY


def figures(value):
    """Every number and word of a result, in order."""
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    elif hasattr(value, "__dataclass_fields__"):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        return [figure for part in value for figure in figures(part)]
    return [value]


@pytest.mark.parametrize(
    ("db", "format"),
    [("sqlite", "csv"), ("postgres", "parquet")],
    indirect=["db"],
)
def test_an_export_imports_as_the_same_experiment(mail, clock, format):
    shop = mail(metrics=METRICS, window="1d", min_duration=0)
    run_shop(shop, clock)
    files.export(shop, f"shop.{format}")
    copy = Experiment("mail", ["a", "b"], db="copy.db", clock=clock, window="1d", min_duration=0)
    files.import_history(copy, f"shop.{format}")
    assert files.import_history(shop, f"shop.{format}").metrics == dict.fromkeys(
        list(METRICS)[:3], 0
    )
    assert copy.settings == shop.settings
    assert stored_contexts(copy) == stored_contexts(shop)
    pd.testing.assert_frame_equal(*(e.to_pandas().drop(columns="decision") for e in (shop, copy)))
    for metric in (None, *METRICS):
        ours, theirs = (
            (e.stats(metric=metric).arms, e.verdict(metric=metric)) for e in (shop, copy)
        )
        assert figures(theirs[0]) == pytest.approx(figures(ours[0]))
        assert ours[1].decisions and theirs[1].status == ours[1].status
        assert figures(theirs[1].differences) == pytest.approx(figures(ours[1].differences))
    for key, metric in (("zip", None), ("spent", "latency"), ("new", "revenue")):
        ours, theirs = (each.verdict(by=key, metric=metric) for each in (shop, copy))
        assert len(ours) > 1 and list(theirs) == list(ours)
        for segment, own in ours.items():
            assert figures(theirs[segment].differences) == pytest.approx(figures(own.differences))


def test_a_contextual_export_keeps_each_visitors_own_chances(clock):
    shop = Experiment("t", ["a", "b"], db=":memory:", policy="contextual", clock=clock, seed=1)
    for _ in range(4):
        made = shop.choose_many(contexts=[{"phone": n % 2 == 0} for n in range(300)])
        shop.record_many([d.arm == "ab"[n % 2] for n, d in enumerate(made)], decisions=made)
        clock.now += DAY
    files.export(shop, "t.csv")
    files.import_history("t", "t.csv", db="copy.db")

    def chances(experiment):
        return np.vstack([page.chances[page.row] for page in ledger_of(experiment).pages()])

    assert chances(shop)[-2, 0] > 0.8 > 0.2 > chances(shop)[-1, 0]
    assert (chances(Experiment("t", db="copy.db")) == chances(shop)).all()


AWKWARD = [
    "007",
    "42",
    "true",
    "NULL",
    "NA",
    "=1+1",
    "'x",
    " a ",
    "1,5",
    '"q"',
    "1E+5",
    "-3",
    "a\nb",
]
KEYS = ["a", "A", "time", "date", "n", "total", "reward", "=cmd", "_", "m", "m.key", "context.time"]
VALUES = st.one_of(
    st.sampled_from(AWKWARD),
    st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=4),
    st.booleans(),
    st.integers(-(10**20), 10**20),
    st.floats(-1e99, 1e99),
)


@settings(max_examples=10, phases=[Phase.generate])
@given(st.lists(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=6), min_size=1, max_size=5))
def test_any_context_comes_back_from_any_format(known):
    def typed(context):
        """1 and 1.0 are one number, but True is none."""
        return {key: (value, isinstance(value, bool)) for key, value in context.items()}

    shop = Experiment("t", ["a", "b"], db=":memory:", metrics={"m": "number"}, policy="fixed")
    shop.choose_many(contexts=known)
    for format in FORMATS:
        files.export(shop, f"t.{format}")
        files.import_history(copy := Experiment("t", ["a", "b"], db=":memory:"), f"t.{format}")
        assert list(map(typed, stored_contexts(copy))) == [typed(contexts.clean(c)) for c in known]


def test_keys_beyond_the_hundredth_share_a_column(sqlite_db, rows_in):
    shop = Experiment("t", ["a", "b"], db=sqlite_db)
    shop.choose_many(contexts=(known := [{"age": n, f"seen {n}": True} for n in range(300)]))
    files.export(shop, "t.csv")
    assert len(rows_in("t.csv")[0]) == 15 + 100 + 1
    files.import_history("copy", "t.csv", db=sqlite_db)
    assert stored_contexts(Experiment("copy", db=sqlite_db)) == known


def test_no_key_or_value_runs_as_a_formula(sqlite_db, rows_in):
    shop = Experiment("t", ["a", "b"], db=sqlite_db, metrics={"@sum": "number"})
    shop.choose_many(contexts=[{"=cmd": "=1+1", "mixed": "+1+1"}, {"mixed": 3}])
    files.export(shop, "t.csv")
    row = rows_in("t.csv")[0]
    assert {"'=cmd", "'@sum"} < set(row)
    assert not [text for text in (*row, *row.values()) if text.startswith(("=", "+", "@"))]


def test_an_export_imports_without_a_feature_that_was_deleted(sqlite_db):
    shop = Experiment("t", ["a", "b"], db=sqlite_db, metrics={"m": "number"})
    shop.choose(context={"email": "ann@x.com", "age": 40})
    files.export(shop, "t.parquet")
    pd.read_parquet("t.parquet").drop(columns="email").to_parquet("less.parquet")
    files.import_history("copy", "less.parquet", db=sqlite_db)
    assert stored_contexts(Experiment("copy", db=sqlite_db)) == [{"age": 40}]


@pytest.mark.parametrize("source", ["to_pandas", "parquet"])
def test_a_plain_groupby_gives_the_rates_of_stats(mail, clock, source):
    shop = mail(metrics=METRICS, window="1d")
    run_shop(shop, clock, days=2)
    clock.now += 2 * DAY
    files.export(shop, "shop.parquet")
    table = shop.to_pandas() if source == "to_pandas" else pd.read_parquet("shop.parquet")
    for column, metric in (("reward", None), ("revenue", "revenue"), ("latency", "latency")):
        rates = {row.arm: row.total / row.decisions for row in shop.stats(metric=metric)}
        assert table.groupby("arm")[column].mean().to_dict() == pytest.approx(rates)
    assert table.unit.tolist() == list(range(300)) and "basket" not in table
    assert table.dtypes[["unit", "spent", "new"]].tolist() == [np.int64, float, bool]
    assert table.zip[0] == "01067" and table.time[0] == datetime(2026, 3, 2, 9, tzinfo=UTC)


def test_silence_is_an_outcome_only_once_it_is_settled_and_was_measured(mail, clock):
    shop = mail(window="1h", default_reward=0.5, rewards="number")
    shop.choose("old")
    clock.now += DAY
    shop.configure(metrics={"tips": Metric("number"), "load": Metric("mean")})
    shop.choose("measured")
    clock.now += DAY
    shop.choose("young")
    shop.choose("quick").record(3)
    table = shop.to_pandas().set_index("unit").fillna(-1)
    assert table.reward.tolist() == [0.5, 0.5, -1, 3]
    assert table.settled.tolist() == [True, True, False, False]
    assert table.tips.tolist() == [-1, 0, -1, -1]
    assert table.load.tolist() == [-1] * 4


UNITS = [7, "007", "42", np.int64(8), uuid.UUID(int=5), 2**70, -1]


@pytest.mark.parametrize("way", ["one", "few", "many"])
def test_units_come_back_in_the_type_that_they_were_given(mail, way):
    shop = mail()
    units = UNITS + list(range(100, 3_000)) * (way == "many")
    shop.choose_many(units=units) if way != "one" else list(map(shop.choose, units))
    assert shop.choose(42).id == shop.choose("42").id
    shop.choose()
    found = shop.to_pandas().unit.tolist()
    assert found == [*units, None]
    assert list(map(type, found[:7])) == [int, str, str, int, uuid.UUID, int, int]
    files.export(shop, "t.parquet")
    files.import_history("copy", "t.parquet")
    assert Experiment("copy").to_pandas().unit.tolist() == found


def test_blanks_keep_integers_and_booleans_what_they_are(sqlite_db):
    shop = Experiment("t", [1, 2], db=sqlite_db)
    assert shop.to_pandas().empty
    shop.choose(2**60 + 1, context={"orders": 2, "new": True, "time": "noon"})
    shop.choose()
    table = shop.to_pandas()
    assert list(map(str, table.dtypes[["unit", "arm", "orders", "new"]])) == [
        *("Int64", "int64", "Int64", "boolean")
    ]
    assert (table.unit[0], table["context.time"][0]) == (2**60 + 1, "noon")


def test_a_blinded_trial_stays_blinded(sqlite_db):
    trial = Experiment("t", ["a", "b"], db=sqlite_db, policy="fixed", trial=Trial("1d", looks=[40]))
    trial.choose(1).record(1)
    files.export(trial, "t.parquet")
    assert list(trial.to_pandas()) == ["decision", "unit", "time"]
    assert list(pd.read_parquet("t.parquet")) == ["decision", "unit", "time", "stratum"]
    assert "arm" in trial.to_pandas(with_arms="For the pharmacy")
    assert trial.history()[-1].reason == "For the pharmacy"
    trial.unblind("It is over")
    assert trial.to_pandas()[["unit", "reward"]].values.tolist() == [[1, 1]]


def test_a_data_frame_that_was_saved_as_parquet_can_be_imported(sqlite_db):
    log = {"arm": ["a", "b"], "reward": [True, False], "unit": [7, 8], "age": [40.5, np.nan]}
    log |= {"time": pd.to_datetime(["2026-03-02 10:00"] * 2).tz_localize("Europe/Berlin")}
    pd.DataFrame(log | {"tags": [["x"], []]}).to_parquet("log.parquet")
    files.import_history("t", "log.parquet", db=sqlite_db, context="age")
    table = Experiment("t", db=sqlite_db).to_pandas()
    assert table[["unit", "reward"]].values.tolist() == [["7", 1], ["8", 0]]
    assert (table.time[0].hour, table.age.fillna(0).tolist()) == (9, [40.5, 0])


def test_parquet_that_cannot_be_read_or_written_gets_a_message(sqlite_db, save, monkeypatch):
    shop = Experiment("t", ["a", "b"], db=sqlite_db)
    with pytest.raises(InvalidInput, match="not a Parquet file"):
        files.import_history(shop, save("PAR1 and no more"))
    with pytest.raises(InvalidInput, match="needs a file"):
        files.export(shop, sys.stdout, format="parquet")
    for module in ("liveband.files.tables.parquet", "liveband.analysis.frames"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.delattr("liveband.files.tables.parquet")
    for library in ("pyarrow", "pandas"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(MissingExtra, match=r"liveband\[parquet\]"):
        files.export(shop, "t.parquet")
    with pytest.raises(MissingExtra, match=r"liveband\[pandas\]"):
        shop.to_pandas()
