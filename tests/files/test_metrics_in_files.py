"""Several outcomes from one file: `import` and `outcomes`."""

import json

import pytest
from click.testing import CliRunner

from liveband import ConfigConflict, Experiment, InvalidInput, Metric, RewardConflict, files
from liveband.cli import main

DAY = 86_400
METRICS = {
    "revenue": Metric("number", window="14d"),
    "latency": Metric("mean", goal="min"),
    "refunded": Metric("binary", goal="min"),
}


def total(experiment, metric=None, field="total"):
    return sum(getattr(row, field) for row in experiment.stats(metric=metric))


def by_unit(experiment, column):
    return {row["unit"]: row[column] for row in files.records(experiment)}


@pytest.fixture
def sent(mail, save, clock):
    experiment = mail(metrics=METRICS, window="3d")
    files.assign(experiment, save("unit\nann\nbo\ncy\n", "list.csv"), "send.csv")
    clock.now += 20 * DAY
    return experiment


def test_hillstrom_imports_in_one_command(shared_data):
    line = ["import", "mail", str(shared_data / "hillstrom.csv"), "--control", "No E-Mail"]
    options = (
        "--arm-column segment --split equal --reward-column visit --metric conversion,spend "
        "--context recency,history,mens,womens,zip_code,newbie,channel"
    )
    assert CliRunner().invoke(main, line + options.split()).exit_code == 0
    table = Experiment("mail").to_pandas()
    sums = table.groupby("arm")[["reward", "conversion", "spend"]].sum().round(2)
    assert sums.loc["Mens E-Mail"].tolist() == [3_894, 267, 30_311.69]
    assert sums.loc["Womens E-Mail"].tolist() == [3_238, 189, 23_038.11]
    assert sums.loc["No E-Mail"].tolist() == [2_262, 122, 13_908.33]
    rates = table.query("womens == 1 and mens == 0").groupby("arm").reward.mean().round(3)
    assert rates[["Mens E-Mail", "Womens E-Mail", "No E-Mail"]].tolist() == [0.166, 0.17, 0.096]
    assert "history_segment" not in table


def test_one_file_gives_several_metrics_and_is_safe_to_load_twice(sent, save):
    path = save(
        "unit,reward,Revenue,latency,refunded\n"
        "ann,1,20.5,200,no\nann,,,200,\nann,,,500,\nbo,0,,90,\ncy,,,,\ndan,1,5,,\n"
    )
    first = files.outcomes(sent, path)
    assert (first.rows, first.recorded, first.blank, first.unknown) == (6, 4, 1, 1)
    assert {name: own.recorded for name, own in first.metrics.items()} == {
        "reward": 2,
        "revenue": 1,
        "latency": 4,
        "refunded": 1,
    }
    assert [row.id for row in first.unknown_rows] == ["dan"]
    again = files.outcomes(sent, path)
    assert (again.recorded, again.duplicate) == (0, 4)
    assert by_unit(sent, "latency") == {"ann": 300, "bo": 90, "cy": None}
    assert (total(sent), total(sent, "revenue"), total(sent, "refunded")) == (1, 20.5, 0)


def test_a_longer_file_adds_only_its_further_readings(sent, save):
    rows = ["ann,200,2026-03-02 10:00", "ann,200,2026-03-02 11:00", "ann,500,2026-03-02 12:00"]
    sent.record(200, unit="ann", metric="latency", at="2026-03-02T11:00")
    files.outcomes(sent, save("\n".join(["unit,latency,time", *rows[:1]])))
    later = files.outcomes(sent, save("\n".join(["unit,latency,time", *reversed(rows)])))
    assert (later.recorded, later.duplicate) == (1, 2)
    assert by_unit(sent, "latency")["ann"] == 300
    with pytest.raises(RewardConflict, match="several readings"):
        files.outcomes(sent, "in.csv", replace=True)
    files.outcomes(sent, save("unit,latency\nann,250\n"), replace=True)
    assert by_unit(sent, "latency")["ann"] == 250


@pytest.mark.parametrize(
    ("row", "error", "message"),
    [
        ("bo,1,5,maybe", InvalidInput, "line 3, column 'refunded'"),
        ("bo,1,5,2", InvalidInput, "this metric is binary"),
        ("ann,1,30,0", RewardConflict, "line 3, column 'revenue'"),
    ],
)
def test_a_fault_in_one_column_stops_all(sent, save, row, error, message):
    log = len(sent.history())
    with pytest.raises(error, match=message):
        files.outcomes(sent, save(f"unit,reward,revenue,refunded\nann,1,20,0\n{row}\n"))
    assert [total(sent, name, "rewards") for name in (None, "revenue", "refunded")] == [0, 0, 0]
    assert len(sent.history()) == log


def test_silence_counts_for_each_metric_only_as_far_as_it_was_loaded(sent, save):
    def pending():
        return [total(sent, name, "pending") for name in (None, "revenue", "refunded")]

    assert pending() == [3, 3, 3]
    path = save("unit,reward,revenue,time\nann,1,20,2026-03-03\n")
    files.outcomes(sent, path, through={"reward": "2026-03-20", "revenue": "2026-03-10"})
    assert pending() == [0, 2, 3]
    files.outcomes(sent, path, through="2026-03-20", metric="revenue")
    assert pending() == [0, 0, 3]
    with pytest.raises(InvalidInput, match="'latency'"):
        files.outcomes(sent, path, through={"latency": "2026-03-20"})


def test_a_row_with_only_a_metric_is_no_conversion(sent, save):
    loaded = files.outcomes(
        sent, save("unit,Amount\nann,20\n"), metric_columns={"revenue": "amount"}
    )
    assert (total(sent), total(sent, "revenue")) == (0, 20)
    assert any("reward=1" in note for note in loaded.notes)
    files.outcomes(sent, "in.csv", metric_columns={"revenue": "amount"}, reward=1)
    assert (total(sent), total(sent, "revenue")) == (1, 20)


def test_a_file_for_one_metric_is_read_as_one_of_rewards_is(sent, save):
    files.outcomes(sent, save("unit\nann\nbo\n"), metric="refunded")
    files.outcomes(sent, save("unit,Paid\nann,7\n"), metric="revenue", reward_column="paid")
    assert (total(sent), total(sent, "refunded"), total(sent, "revenue")) == (0, 2, 7)
    with pytest.raises(InvalidInput, match="no column for the metric 'latency'"):
        files.outcomes(sent, save("unit,revenue\nann,7\n"), metric=["revenue", "latency"])
    with pytest.raises(InvalidInput, match="Did you mean 'revenue'"):
        files.outcomes(sent, "in.csv", metric="revenu")


def test_a_metric_added_later_goes_to_the_send_that_the_file_answered(mail, save, clock):
    experiment = mail(window="1d", policy="fixed")
    people = save("unit\n" + "".join(f"u{n}\n" for n in range(400)), "list.csv")
    files.assign(experiment, people, "send.csv", round="first")
    clock.now += 2 * DAY
    path = save("unit,reward,tips\n" + "".join(f"u{n},1,{n % 7}\n" for n in range(300)))
    files.outcomes(experiment, path)
    files.assign(experiment, people, "send.csv", round="second")
    experiment.configure(metrics={"tips": Metric("number")})
    assert files.outcomes(experiment, path).metrics["tips"].recorded == 300
    assert {row["round"] for row in files.records(experiment) if row["tips"]} == {"first"}
    assert experiment.verdict(metric="tips").decisions == 400


LOG = "unit,arm,reward,spend,load\nann,a,1,20,100\nann,a,0,0,100\nann,a,0,0,400\nbo,b,0,0,50\n"


def test_a_log_of_visits_gives_each_person_their_sum_and_mean(db, save):
    metrics = {"spend": None, "load": "mean"}
    for added in ({"spend": 2, "load": 4}, {"spend": 0, "load": 0}):
        assert files.import_history("t", save(LOG), db=db, metrics=metrics).metrics == added
    experiment = Experiment("t", db=db)
    assert experiment.settings.metrics["spend"] == Metric("number")
    assert files.import_history(experiment, save(LOG + "ann,a,0,0,200\n")).metrics["load"] == 1
    assert by_unit(experiment, "load") == {"ann": 200, "bo": 50}
    assert by_unit(experiment, "spend") == {"ann": 20, "bo": 0}


def test_a_metric_can_be_added_to_imported_rows_only_if_they_have_ids(sqlite_db, save):
    files.import_history("t", save(LOG), db=sqlite_db)
    assert files.import_history("t", "in.csv", db=sqlite_db, metrics=["spend"]).decisions == 0
    assert total(Experiment("t", db=sqlite_db), "spend") == 20
    with pytest.raises(ConfigConflict, match="stored as"):
        files.import_history("t", "in.csv", db=sqlite_db, metrics={"spend": "mean"})

    files.import_history("u", save("arm,reward,spend\na,1,20\nb,0,0\n"), db=sqlite_db)
    for earlier in (None, "included"):
        with pytest.raises(InvalidInput, match=r"no ids|without ids"):
            files.import_history("u", "in.csv", db=sqlite_db, metrics=["spend"], earlier=earlier)
    assert not Experiment("u", db=sqlite_db).settings.metrics


def test_a_metric_may_be_named_like_a_column_of_counts(sqlite_db, save):
    path = save("arm,reward,clicks,n\na,1,3,2\nb,0,0,1\n")
    files.import_history("t", path, db=sqlite_db, metrics=["clicks"], context=["n"])
    assert total(Experiment("t", db=sqlite_db), "clicks") == 3
    with pytest.raises(InvalidInput, match="a row for each decision"):
        counts = save("arm,visitors,conversions,spend\na,10,3,20\nb,10,1,5\n")
        files.import_history("u", counts, db=sqlite_db, metrics=["spend"])


ORDERS = "unit,arm,reward,key,item\nann,a,30,A1,hat\nbo,b,5,B1,pin\nann,a,12,A1,cap\n"


def test_an_imported_order_adds_up_its_items_and_refunds(db, save):
    for path in (ORDERS, ORDERS, ORDERS + "ann,a,-12,A1,cap\n"):
        files.import_history("t", save(path), db=db)
    assert by_unit(Experiment("t", db=db), "reward") == {"ann": 30, "bo": 5}


@pytest.mark.parametrize(("repeats", "earned"), [("add", 72), ("once", 42)])
def test_equal_amounts_under_one_key_need_a_word_from_the_user(sqlite_db, save, repeats, earned):
    path = save(ORDERS + "ann,a,30,A1,scarf\n")
    with pytest.raises(RewardConflict, match=r'line 5.*repeats="add"'):
        files.import_history("t", path, db=sqlite_db)
    for rows in ("", "cy,b,0,,\n"):
        files.import_history(
            "t", save(ORDERS + "ann,a,30,A1,scarf\n" + rows), db=sqlite_db, repeats=repeats
        )
        assert by_unit(Experiment("t", db=sqlite_db), "reward")["ann"] == earned


def test_a_log_with_dates_that_nobody_named_is_refused(sqlite_db, save):
    path = save("arm,reward,seen\na,1,2026-03-04\nb,0,2026-03-02\n")
    with pytest.raises(InvalidInput, match=r"dates in 'seen'.*time_column="):
        files.import_history("t", path, db=sqlite_db)
    for name, option in {"t": {"time_column": "seen"}, "u": {"time_column": ""}}.items():
        assert files.import_history(name, path, db=sqlite_db, **option).decisions == 2
    assert files.import_history("v", path, db=sqlite_db, context=["seen"]).decisions == 2


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_metrics_and_context_from_the_command_line(save):
    save('arms = ["a", "b"]\n[metrics]\norders = "number"\nload = {kind = "mean"}\n', "shop.toml")
    run("create --file shop.toml --metric revenue=number:window=14d,cap=500")
    run("configure shop --metric basket=ratio:of=revenue,per=orders,guardrail=0.05")
    shop = Experiment("shop")
    assert shop.settings.metrics == {
        "orders": Metric("number"),
        "load": Metric("mean"),
        "revenue": Metric("number", window="14d", cap=500),
        "basket": Metric("ratio", of="revenue", per="orders", guardrail=0.05),
    }
    known = "country=NO age=41 new=true zip=01067 plan:text=3"
    run("choose shop --unit ann --context " + " --context ".join(known.split()))
    (row,) = files.records(shop)
    expected = {"country": "NO", "age": 41, "new": True, "zip": "01067", "plan": "3"}
    assert {key: (row[key], type(row[key])) for key in expected} == {
        key: (value, type(value)) for key, value in expected.items()
    }
    run("record shop 79.9 --unit ann --metric revenue --key o1")
    save("unit,orders,Ms\nann,1,212\n")
    loaded = run("outcomes shop in.csv --metric-column load=ms --through orders=2020-01-01").stdout
    assert "load: 1 recorded" in loaded and "--reward 1" in loaded
    stats = json.loads(run("stats shop --metric revenue --json").stdout)
    assert sum(arm["total"] for arm in stats["arms"]) == 79.9
    for command in ("verdict", "gain"):
        assert run(f"{command} shop --metric revenue").exit_code == 0
        assert "Did you mean 'revenue'" in run(f"{command} shop --metric revenu").stderr


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("revenue", "a kind"),
        ("revenue=numbr", "Did you mean 'number'"),
        ("revenue=number:windw=3d", "Did you mean 'window'"),
        ("load=mean:guardrail=5%", "0.05 for 5%"),
        ("a=number --metric a=mean", "named twice"),
    ],
)
def test_a_metric_that_is_mistyped_gets_one_message(option, message):
    result = run(f"create shop --arm a --arm b --metric {option}")
    assert result.exit_code and message in result.stderr


@pytest.mark.parametrize(("kind", "key", "earned"), [("number", "o", 15), ("mean", "", 5)])
def test_an_import_that_was_cut_short_counts_each_row_once(
    sqlite_db, save, monkeypatch, kind, key, earned
):
    monkeypatch.setattr("liveband.serving.pacing._FIRST_ROWS", 500)  # within a unit's three rows
    units = [n // 3 for n in range(900)]
    rows = (
        f"u{u},{'ab'[u % 2]},1,{key and key + str(u)},{3 + 6 * (n % 3 == 0)}"
        for n, u in enumerate(units)
    )
    path = save("\n".join(["unit,arm,reward,key,x", *rows]))
    options = {"db": sqlite_db, "repeats": "add", "metrics": {"x": kind}}

    def stop(done, total):
        if 0.3 < done < 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        files.import_history("t", path, progress=stop, **options)
    assert 0 < total(experiment := Experiment("t", db=sqlite_db), "x") < earned * 300
    files.import_history("t", path, **options)
    assert set(by_unit(experiment, "x").values()) == {earned}


def test_a_key_names_one_reading_of_a_mean(sent, save):
    path = save("unit,key,latency\nann,o1,100\nann,o1,300\n")
    with pytest.raises(RewardConflict, match=r'line 3.*key_column=""'):
        files.outcomes(sent, path)
    files.outcomes(sent, path, key_column="")
    assert by_unit(sent, "latency")["ann"] == 200
