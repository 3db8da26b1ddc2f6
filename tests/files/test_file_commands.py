import json

import pytest
from click.testing import CliRunner

from liveband.cli import main


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_a_campaign_from_the_command_line(save):
    save("E-Mail\n" + "".join(f"u{n}@x.com\n" for n in range(200)), "list.csv")
    save(
        "Email;Date\nu0 @x.com;03/03/2026\n"
        + "".join(f"u{n}@x.com;02/03/2026\n" for n in range(40))
    )
    run("create mail --arm a --arm b")
    sent = run("assign mail list.csv -o send.csv --unit-column email --sent-at 2026-03-02 --json")
    assert json.loads(sent.stdout)["new"] == 200
    load = "outcomes mail in.csv --unit-column email --through 2026-03-20"
    refused = run(load)
    assert refused.exit_code == 1 and "--date-order" in refused.stderr
    loaded = run(load + " --date-order dmy").stdout
    assert "40 recorded, 0 duplicate, 1 unknown, 0 late" in loaded
    assert "did you mean 'u0@x.com'" in loaded
    save(run("export mail -o - --format jsonl").stdout, "ledger.jsonl")
    assert "Added 200 decisions and 40 rewards" in run("import copy ledger.jsonl").stdout
    evaluated = json.loads(run("evaluate copy --policy fixed --json").stdout)
    assert evaluated["snips"]["value"] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("outcomes mail missing.csv", "Cannot read missing.csv"),
        ("export mail -o liveband.db", "is a database"),
        ("export mail -o nowhere/out.csv", "Cannot write"),
        ("assign mail in.csv -o out.xlsx", ".csv"),
        ("assign mail in.csv -o out.csv --sent-at 03/04/2026", "--date-order"),
        ("assign mail in.csv -o out.csv --timezone Mars", "time zone"),
        ("outcomes mail in.csv --encoding nonsense", "--encoding"),
    ],
)
def test_mistakes_get_one_message(save, line, message):
    save("unit\nann\n")
    run("create mail --arm a --arm b")
    result = run(line)
    assert result.exit_code == 1 and message in result.stderr
    assert sum(arm["decisions"] for arm in json.loads(run("stats mail --json").stdout)["arms"]) == 0
