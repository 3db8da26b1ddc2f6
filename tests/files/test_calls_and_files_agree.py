"""One event gets the same decision and status, whether a call or a file reports it."""

import os
import subprocess
import sys

import pytest

from liveband import Experiment, files

DAY = 86_400


@pytest.mark.parametrize(
    ("at", "round", "status"),
    [
        ("2026-03-02 12:00", "r1", "recorded"),
        ("2026-03-02", "r1", "recorded"),
        ("2026-03-01 12:00", "r2", "recorded"),
        ("2026-03-01", "r2", "recorded"),
        ("2026-03-04 12:00", "r1", "late"),
        ("2026-02-27 12:00", None, "unknown"),
        (None, "r1", "recorded"),
    ],
)
def test_the_round_in_force_earns_the_sale(mail, save, clock, at, round, status):
    called, loaded = mail("called", window="1d"), mail("loaded", window="1d")
    for experiment in (called, loaded):
        for name, sent in (("r1", "03-02"), ("r2", "03-01"), ("r3", "03-09")):
            path = save("unit\nann\n")
            files.assign(experiment, path, "out.csv", round=name, sent_at=f"2026-{sent} 09:00")
    clock.now += 3 * DAY if at else 60
    assert called.record(1, unit="ann", at=at).status == status
    assert getattr(files.outcomes(loaded, save(f"unit,time\nann,{at or ''}\n")), status) == 1
    for experiment in (called, loaded):
        earned = [row["round"] for row in files.records(experiment) if row["reward"]]
        assert earned == [round] * bool(round)


@pytest.mark.parametrize(("zone", "status"), [(None, "recorded"), ("America/New_York", "late")])
def test_text_has_one_default_zone(save, zone, status):
    experiment = Experiment("mail", ["a", "b"], window="1d")
    files.assign(experiment, save("unit\nann\nbo\n"), "out.csv", sent_at="2026-03-02 09:00")
    command = [sys.executable, "-m", "liveband", "record", "mail", "1", "--unit", "ann"]
    command += ["--at", "2026-03-03 08:30", *["--timezone", zone] * bool(zone)]
    in_new_york = os.environ | {"TZ": "America/New_York"}
    assert subprocess.check_output(command, env=in_new_york, text=True).strip() == status
    loaded = files.outcomes(experiment, save("unit,time\nbo,2026-03-03 08:30\n"), timezone=zone)
    assert getattr(loaded, status) == 1
