"""Files as reports and exports give them are read right, or refused with a remedy."""

import json
import os
import subprocess
import sys
import unicodedata
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from liveband import Experiment, files
from liveband.errors import InvalidInput

DAY = 86_400


def imported(path, **options):
    result = files.import_history("t", path, **options)
    return {row.arm: (row.total, row.decisions) for row in Experiment("t").stats()}, result


@pytest.fixture
def sent(save, clock):
    def sent(units="ann@x.com\nbo@x.com\ncy@x.com\n", **settings):
        experiment = Experiment("mail", ["a", "b"], clock=clock, window="1d", **settings)
        files.assign(experiment, save("unit\n" + units, "list.csv"), "send.csv")
        return experiment

    return sent


def earned(experiment):
    return {row["unit"]: row["reward"] for row in files.records(experiment) if row["reward"]}


COUNTS = "arm,impressions,clicks\n"
DAILY = "arm,date,n,clicks\na,20260301,900,40\nb,20260301,1000,70\n"


@pytest.mark.parametrize(
    ("content", "skipped"),
    [
        (COUNTS + "a,2000,100\nb,2000,170\nGesamt,4000,270\n", 1),
        (COUNTS + 'All,"4,000",270\na,2000,100\nb,2000,170\n', 1),
        (COUNTS + "a,2000,100\n合計,4000,270\nb,2000,170\n(not set),12,0\n", 2),
        (COUNTS + "a,2000,100\nb,2000,170\nTotal,3700,260\n\nExported on 1 March 2026\n", 2),
        ("# Shop\n\narm,n,clicks\n,4000,270,Grand total\na,2000,100\nb,2000,170\n", 1),
        (DAILY + "a,20260302,,\nb,20260302,,\na,20260303,1100,60\nb,20260303,1000,100\n", 2),
        (
            DAILY + "Alle,20260301,1900,110\na,20260302,1100,60\nb,20260302,1000,100\n"
            "Alle,20260302,2100,160\nAlle,,4000,270\n",
            3,
        ),
        ("| arm | n | clicks |\n|---|---|---|\n| a | 2000 | 100 |\n| b | 2000 | 170 |\n", 0),
    ],
)
def test_totals_and_blank_counts_are_no_arms(save, content, skipped):
    found, result = imported(save(content))
    assert (found, result.skipped) == ({"a": (100, 2000), "b": (170, 2000)}, skipped)
    assert any("Skipped" in note for note in result.notes) == bool(skipped)


def test_an_arm_that_adds_up_by_chance(save):
    path = save(COUNTS + "big,2000,100\nb,1000,40\nc,1000,60\n")
    assert imported(path, arms=["big", "b", "c"])[0]["big"] == (100, 2000)
    with pytest.raises(InvalidInput, match=r"line 4.*nearly the sum"):
        files.import_history("u", save(COUNTS + "a,2000,100\nb,2000,170\nAll,3990,269\n"))


def test_totals_below_single_rows(save):
    rows = "arm,reward\na,10\nb,20.5\na,0\nb,3\n"
    assert imported(save(rows + "Summe,33.5\n"))[0] == {"a": (10, 2), "b": (23.5, 2)}


def test_a_last_row_that_adds_up_by_chance_is_kept(sent, save):
    experiment = sent(rewards="number")
    files.outcomes(experiment, save("unit,reward\nann@x.com,10\nbo@x.com,20\ncy@x.com,30\n"))
    assert sum(earned(experiment).values()) == 60


@pytest.mark.parametrize("missing", ["NULL", "", "(not set)", "\\N"])
def test_rows_without_a_unit_are_a_visitor_each(save, missing):
    rows = "".join(f"{missing},a,{reward},2026-03-02\n" for reward in (0, 0, 0, 1))
    for added in (5, 0):
        found, result = imported(save(f"unit,arm,reward,date\n{rows}u,b,1,2026-03-02\n"))
        assert (found, result.decisions) == ({"a": (1, 4), "b": (1, 1)}, added)


@pytest.mark.parametrize(
    "content",
    [
        "arm,reward\na,$10\nb,¥1500\n",
        "arm,reward\na,US$10\nb,R$10\n",
        "arm,reward,Währung\na,10,EUR\nb,1500,JPY\n",
    ],
)
def test_two_currencies_are_refused(save, content):
    with pytest.raises(InvalidInput, match="one currency"):
        imported(save(content))
    assert not Path("liveband.db").exists()


@pytest.mark.parametrize("refund", ["(5.00)", "($5.00)", "$(5.00)", "5.00-", "-$5", "−5"])
def test_a_bookkeepers_minus(save, refund):
    assert imported(save(f"arm,reward\na,{refund}\nb,$2\nb,NULL\n"))[0] == {
        "a": (-5, 1),
        "b": (2, 2),
    }


@pytest.mark.parametrize(
    ("ending", "skipped"),
    [("Exported 2026-03-01 by CRM", 2), ("(4 rows)\n\nPage 1 of 1", 3), ("Total", 2), ("```", 1)],
)
def test_only_people_are_enrolled(save, rows_in, ending, skipped):
    experiment = Experiment("mail", ["a", "b"])
    path = save(f"```csv\nemail\nAnn@x.com\nNULL\nann@x.com\nbo@x.com\n{ending}")
    result = files.assign(experiment, path, "send.csv", unit_column="email")
    assert {row["unit"] for row in files.records(experiment)} == {"ann@x.com", "bo@x.com"}
    first, second, _ = rows_in("send.csv")
    assert (first["email"], first["decision"]) == ("Ann@x.com", second["decision"])
    assert result.skipped == skipped
    assert "line 4" in " ".join(result.notes) and "'Ann@x.com'" in " ".join(result.notes)
    with pytest.raises(InvalidInput, match="would lose"):
        files.assign(experiment, path, path, unit_column="email")


def test_an_address_is_found_in_any_case(sent, save):
    experiment = sent("ann@x.com\nBo@X.com\nCy\n")
    path = save("unit\nANN@x.com\nbo@x.com\ncy\n")
    assert files.outcomes(experiment, path, ids_as_written=True, dry_run=True).unknown == 3
    assert files.outcomes(experiment, path).unknown == 1
    assert earned(experiment) == {"ann@x.com": 1, "Bo@X.com": 1}
    assert files.assign(experiment, save("unit\nAnn@x.com\nbo@x.com\n"), "send.csv").new == 0


def test_a_guest_does_not_stop_the_rest(sent, save):
    experiment = sent()
    path = save("unit,reward\nann@x.com,1\n,1\nNULL,1\nbo@x.com,1\nGesamt,4\n")
    result = files.outcomes(experiment, path)
    assert (result.rows, result.recorded, result.skipped) == (5, 2, 3)
    with pytest.raises(InvalidInput, match="no rows"):
        files.outcomes(experiment, save("unit,reward\n,1\n"))


def test_the_word_no_is_not_taken_for_yes(sent, save):
    with pytest.raises(InvalidInput, match="replace"):
        files.outcomes(sent(), save("unit\nann@x.com\n"), replace="no")


def test_json_is_read_like_any_table(sent, save):
    records = [{"unit": "ann@x.com"}, {"unit": "bo@x.com ", "reward": 0}]
    records += [{"reward": 1, "unit": "cy@x.com"}]
    experiment = sent()
    for content in ("\n".join(map(json.dumps, records)), json.dumps(records, indent=2)):
        result = files.outcomes(experiment, save(content, "in.json"))
        assert (result.blank, result.unknown, earned(experiment)) == (1, 0, {"cy@x.com": 1})
    with pytest.raises(InvalidInput, match="line 2: this is no valid JSON"):
        files.outcomes(experiment, save('{"unit": "a"}\n{"unit": "b",}\n'))


def test_an_accent_encoded_in_two_ways(save):
    experiment = Experiment("t", ["cre\u0300me", "b"])
    experiment.choose("Zoe\u0308")
    assert files.outcomes(experiment, save("unit\nZoe\u0308\n")).recorded == 1
    arms = ("crème", "cre\u0300me ")
    path = save("".join(json.dumps({"arm": arm, "reward": 1}) + "\n" for arm in arms))
    assert files.import_history(experiment, path).decisions == 2


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("unit\nИван\n", "cp1251"),
        ("unit,email\n" + "ann,ann@example.com\n" * 30 + "Ян,jan@example.com\n", "cp1251"),
        ("unit\n田中太郎\n", "shift_jis"),
    ],
)
def test_another_alphabet_is_refused_until_it_is_named(content, encoding):
    Path("in.csv").write_bytes(content.encode(encoding))
    with pytest.raises(InvalidInput, match="encoding="):
        list(files.read_rows("in.csv", text=["unit"]))
    *_, last = files.read_rows("in.csv", text=["unit"], encoding=encoding)
    assert last["unit"] == content.split()[-1].partition(",")[0]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.characters(min_codepoint=0xA1, categories=["L", "N", "P", "S"]), min_size=1))
def test_utf8_is_read_as_utf8_however_odd(text):
    Path("odd.csv").write_text(f"unit\nx{text}\n", encoding="utf-8")
    expected = {"unit": unicodedata.normalize("NFC", f"x{text}")}
    assert list(files.read_rows("odd.csv", text=["unit"])) == [expected]


@pytest.mark.parametrize("between", [0, 60_000])
def test_utf8_with_one_bad_byte_is_refused(between):
    Path("in.csv").write_bytes("unit\nZoë\n".encode() + b"ann\n" * between + b"M\xfcller\n")
    with pytest.raises(InvalidInput, match="encoding="):
        list(files.read_rows("in.csv", text=["unit"]))


@pytest.mark.parametrize(
    ("text", "order", "expected"),
    [
        ("2026-03-04 14:05 UTC +02:00", None, datetime(2026, 3, 4, 12, 5, tzinfo=UTC)),
        ("4 Mar 2026 14:05 (GMT−5)", None, datetime(2026, 3, 4, 19, 5, tzinfo=UTC)),
        ("04 03 2026", "dmy", datetime(2026, 3, 4, tzinfo=UTC)),
        ("04/03 2026 10:00", "dmy", datetime(2026, 3, 4, 10, tzinfo=UTC)),
        ("26-03-04", "ymd", datetime(2026, 3, 4, tzinfo=UTC)),
        *((text, None, None) for text in ("04 03 2026", "26-03-04", "March 2026", "2026-W10")),
        ("9999-12-31 23:59", None, None),
    ],
)
def test_times_are_right_or_refused(save, text, order, expected):
    path = save(f"arm,reward,time\na,1,{text}\n")
    if expected is None:
        with pytest.raises(InvalidInput, match="line 2"):
            imported(path)
    else:
        imported(path, date_order=order)
        assert next(files.records(Experiment("t")))["time"] == expected


def test_rows_without_a_time_are_skipped_only_if_they_are_few(save):
    rows = "arm,reward,date\na,1,2026-03-02\nb,1,2026-03-02\na,0,\n"
    with pytest.raises(InvalidInput, match="2 rows have no time"):
        imported(save(rows + "b,0,\n"))
    assert imported(save(rows))[1].skipped == 1


def test_refunded_orders_are_no_conversions(sent, save):
    experiment = sent()
    path = save("unit,Status\nann@x.com,paid\nbo@x.com,Refunded\ncy@x.com,shipped\n")
    with pytest.raises(InvalidInput, match=r"'Status' is 'Refunded' in 1 .*where="):
        files.outcomes(experiment, path)
    files.outcomes(experiment, path, where={"status": ["paid", "shipped"]})
    assert earned(experiment).keys() == {"ann@x.com", "cy@x.com"}
    path = save("unit,Stan\nann@x.com,opłacone\nbo@x.com,zwrot\ncy@x.com,opłacone\n")
    assert "'zwrot' 1" in " ".join(files.outcomes(experiment, path, dry_run=True).notes)


def test_a_column_of_answers_is_seen_however_it_is_sorted(sent, save):
    path = save("unit,bought\n" + "ann@x.com,yes\n" * 6000 + "bo@x.com,no\n")
    with pytest.raises(InvalidInput, match="'bought' looks like one"):
        files.outcomes(sent(), path)


def test_a_weekly_mail_without_rounds_is_pointed_out(sent, save, clock):
    experiment = sent()
    clock.now += 2 * DAY
    assert "round=" not in " ".join(files.outcomes(experiment, save("unit\nann@x.com\n")).notes)
    clock.now += 5 * DAY
    assert "round=" in " ".join(files.assign(experiment, "list.csv", "send.csv").notes)
    assert "round=" in " ".join(files.outcomes(experiment, save("unit\nbo@x.com\n")).notes)


def test_a_guessed_control_is_said_to_be_one(save):
    path = save("arm,reward\nNo E-Mail,0\nMens E-Mail,1\n")
    assert "guess: 'Mens E-Mail'" in " ".join(files.import_history("t", path).notes)
    assert "guess" not in " ".join(files.import_history("u", path, control="No E-Mail").notes)
    assert Experiment("u").arms == ("No E-Mail", "Mens E-Mail")


def test_an_ascii_locale(save):
    files.import_history("t", save("arm,reward\ncrème,1\n赤,0\n"))
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for command in ("stats t", "export t -o -"):
        arguments = [sys.executable, "-m", "liveband", *command.split()]
        assert "crème" in subprocess.check_output(arguments, env=locale).decode()


def test_a_long_list_with_the_keenest_first_is_no_drift(save, monkeypatch):
    monkeypatch.setattr("liveband.files.assign_arms._MIXED_ROWS", 6_000)
    experiment = Experiment("mail", ["a", "b"])
    files.assign(experiment, save("unit\n" + "".join(f"{n}\n" for n in range(24_000))), "send.csv")
    keen = [int(row["unit"]) < 6_000 for row in files.records(experiment)]
    shares = [sum(keen[start : start + 3_000]) / 3_000 for start in range(0, 24_000, 3_000)]
    assert shares == pytest.approx([0.25] * 8, abs=0.04)
