import csv
import io
from datetime import UTC, datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from liveband import Experiment, files
from liveband.errors import InvalidInput
from liveband.files.tables import escaping, output
from liveband.files.tables.cells import Numbers, texts
from liveband.files.tables.options import Reading
from liveband.files.tables.spool import Spool
from liveband.files.tables.table import Table
from liveband.files.tables.time_column import Times

CLEAN = "unit,reward,time\n007,12.5,2026-03-04 09:30\nZoë Müller,1200,2026-03-25 18:00\n"
EXPECTED = [
    ("007", 12.5, datetime(2026, 3, 4, 9, 30, tzinfo=UTC).timestamp()),
    ("Zoë Müller", 1200, datetime(2026, 3, 25, 18, tzinfo=UTC).timestamp()),
]
SEMICOLONS = CLEAN.replace(",", ";")


def rows_of(path, **options):
    table = Table(path, Reading.of(options), ["unit"], ["reward", "time"])
    numbers, times, rows = Numbers(table, "reward"), Times(table), []
    for batch in table.batches():
        columns = [texts(batch, "unit", required=True)]
        columns += [numbers.read(batch)] if "reward" in table else []
        columns += [times.read(batch)[0]] if "time" in table else []
        rows += zip(*columns, strict=True)
    return rows


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "file.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return rows_of(path, **options)

    return read


def dated(first, second):
    return CLEAN.replace("2026-03-04 09:30", first).replace("2026-03-25 18:00", second)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace("12.5", "12,5").replace("1200", "1.200"),
        SEMICOLONS.replace("12.5", "12,50 €").replace("1200", "1\xa0200,00 €"),
        CLEAN.replace("1200", '"$1,200"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("ë", "e\u0308"),
        CLEAN.replace("ë ", "ë\xa0"),
        CLEAN.replace("unit,reward", " UNIT ,Reward"),
        CLEAN + CLEAN.partition("\n")[0],
        "sep=;\n" + SEMICOLONS,
        "Sales, March; final\n\nUnit\n" + CLEAN,
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        dated("04/03/2026 09:30", "25/03/2026 18:00"),
        dated("3/4/2026 9:30 AM", "3/25/26 6:00 PM"),
        dated("04.03.2026 09:30:00", "25.03.2026 18:00:00"),
        dated("2026/03/04 09:30", "25 Mar 2026 18:00"),
        dated("2026-03-04T10:30:00+01:00", "2026-03-25T18:00:00Z"),
        dated("Wed Mar 04 2026 11:30:00 GMT+0200", "2026-03-25 18:00 UTC"),
        dated("46085.3958333333", "46106.75"),
        dated("1772616600", "1774461600000"),
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content) == EXPECTED


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Sales")
    for row in (["March"], [], [None, "Unit", "Reward", "Time"]):
        sheet.append(row)
    sheet.append([None, "007", 12.5, datetime(2026, 3, 4, 9, 30)])
    sheet.append([None, "Zoë Müller", 1200, datetime(2026, 3, 25, 18)])
    sheet.append([None, 120000000001, True, datetime(2026, 3, 25, 18)])
    book.save(path := tmp_path / "book.xlsx")
    assert rows_of(path) == [*EXPECTED, ("120000000001", 1, EXPECTED[1][2])]
    sheet.append([None, 12345678901234567890, 1])
    book.save(path)
    with pytest.raises(InvalidInput, match=r"line 7.*lost digits"):
        rows_of(path)
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InvalidInput, match="sheet="):
        rows_of(path)


def test_text_and_errors_among_a_workbooks_numbers(tmp_path):
    book = openpyxl.Workbook()
    for row in (["unit", "reward"], ["a", 2.5], ["b", "12,5"]):
        book.active.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert rows_of(path) == [("a", 2.5), ("b", 12.5)]
    book.active.append(["c", "#DIV/0!"])
    book.save(path)
    with pytest.raises(InvalidInput, match=r"line 4.*#DIV/0!.*not a number"):
        rows_of(path)
    book.active["B4"] = "1.200"
    book.save(path)
    with pytest.raises(InvalidInput, match=r"line 4.*1.2 or 1200"):
        rows_of(path)


@pytest.mark.parametrize(
    ("content", "message", "option", "value"),
    [
        ("unit,time\na,03/04/2026", "date_order=", {"date_order": "dmy"}, 1775174400),
        ("unit,time\na,03/04/2026", "date_order=", {"date_order": "mdy"}, 1772582400),
        ("unit;reward\na;1.234", "decimal=", {"decimal": "comma"}, 1234),
        ("unit;reward\na;1,234", "decimal=", {"decimal": "comma"}, 1.234),
        ('unit,reward\na,"1,234"', "decimal=", {"decimal": "point"}, 1234),
        ("unit\n1.2E+11", "ids_as_written=", {"ids_as_written": True}, "1.2E+11"),
        ("unit\n1001.0", "ids_as_written=", {"ids_as_written": True}, "1001.0"),
        ("E-Mail\na", "unit_column=", {"unit_column": "email"}, "a"),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(read, content, message, option, value):
    with pytest.raises(InvalidInput, match=message):
        read(content)
    assert read(content, **option)[0][-1] == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('Title\n\nunit,reward\n"a\nb",1\n\nc,maybe', "line 7, column 'reward', value 'maybe'"),
        ("unit,reward\na,NaN", "not a number"),
        ("unit,reward\na,1e999", "not a number"),
        ("unit,reward\na,1_0", "not a number"),
        ("unit,reward\na,12,5", "line 2.*beyond the last column"),
        ("unit;reward\na;1,5\nb;2.5", "line 3.*decimal comma"),
        ('unit,reward\na,1\n"b,1\nc,1', "line 3: a quote"),
        ("unit,reward\n,1", "blank"),
        ("unit,reward\na\0,1", "NUL"),
        ("unit,reward\n#N/A,1", "spreadsheet's error"),
        ("unit,Unit\na,b", "two columns"),
        ("unit,time\na,25/03/2026\nb,03/26/2026", "line 3.*order dmy"),
        ("unit,time\na,10:30", "not a whole date"),
        ("unit,time\na,2026-02-30", "not a whole date"),
        ("unit,time\na,2026-13-02", "not a whole date"),
        ("unit,time\na,4 March", "not a whole date"),
        ("unit,time\na,17", "not a whole date"),
        ("unit,time\na,2026-03-04 10:00 CST", "timezone="),
        ("", "empty"),
        (b"PK\x03\x04 broken", "not a workbook"),
    ],
)
def test_bad_files_name_the_cause(read, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content)


def test_a_clue_far_down_the_file_settles_its_first_rows(read):
    content = "unit;reward;time\n" + "a;1.234;03/04/2026\n" * 6000 + "é;0,5;25/04/2026\n"
    rows = read(content.encode("cp1252"))
    assert (rows[0], rows[-1][0]) == (("a", 1234, 1775174400), "é")


def test_noon_and_midnight(read):
    rows = read("unit,time\na,1/1/1970 12:30 AM\nb,1/1/1970 12:30pm\n")
    assert [time for _, time in rows] == [1800, 45_000]


def test_times_without_a_zone(read):
    (row,) = read("unit,time\na,2026-07-01 02:00", timezone="Europe/Berlin")
    assert row[1] == datetime(2026, 7, 1, tzinfo=UTC).timestamp()


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.text("=+-@＝' \t\r\n\",;ae\u0308", min_size=1), min_size=1, max_size=4))
def test_written_text_cannot_run_and_reads_back(cells):
    stream = io.StringIO(newline="")
    output.write_columns(stream, [escaping.escape(cells), escaping.defuse(cells)])
    stream.seek(0)
    escaped, copied = map(list, zip(*csv.reader(stream, skipinitialspace=True), strict=True))
    assert not any(cell.startswith(tuple("=+-@＝\t\r\n")) for cell in escaped + copied)
    assert escaping.unescape(escaped) == cells
    assert escaping.unescape(copied) == escaping.unescape(cells)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), output.replacing(path) as stream:
        stream.write("new")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_spool_sorts_stably_and_keeps_equal_keys_together():
    keys = np.random.default_rng(1).integers(0, 30_000, 160_000)
    with Spool() as spool:
        for rows in np.array_split(np.arange(len(keys)), 30):
            spool.add({"key": keys[rows], "row": rows})
        chunks = list(spool.sorted_by(lambda part: part["key"], 5000))
    assert (np.concatenate([c["row"] for c in chunks]) == keys.argsort(kind="stable")).all()
    assert sum(len(set(chunk["key"])) for chunk in chunks) == len(set(keys))


@pytest.mark.parametrize(
    "spelling",
    [
        "{0:.3f}",
        "{1:.0f}",
        "{2:%d/%m/%Y %H:%M:%S}",
        "{2:%m/%d/%y %I:%M:%S %p}",
        "{2:%d.%m.%Y %X}",
        "{2:%Y%m%d%H%M%S}",
        "{2:%Y%m%d%H%M}",
    ],
)
@pytest.mark.parametrize("stray", ["", "a,1,2030-01-01\n"])
def test_times_read_the_same_whether_or_not_all_are_alike(save, spelling, stray):
    times = [
        1_772_409_600.0 + (46_860 if spelling.endswith("%M}") else 46_811) * n for n in range(50)
    ]
    cells = (spelling.format(t, t * 1000, datetime.fromtimestamp(t, UTC)) for t in times)
    path = save("arm,reward,time\n" + "".join(f"a,1,{cell}\n" for cell in cells) + stray)
    experiment = Experiment("log", ["a", "b"], db=":memory:")
    files.import_history(experiment, path)
    assert [row["time"].timestamp() for row in files.records(experiment)][:50] == times
