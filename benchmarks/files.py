"""Time a million rows through assign, outcomes, export and import, by the command line.

Each is compared with a bare loop of the csv module and executemany over the same file, into a
table that has a unique index on the unit, as safe repeats need, and into one that has none.

    python benchmarks/files.py [ROWS] [--shuffled] [--serve] [--wide]

With --shuffled, units come in no order, so each commit rewrites pages all over their index.
With --serve, a service chooses and records on the same database meanwhile.
With --wide, the list has five features and the outcomes three metrics, and Parquet and
to_pandas() are timed too.
"""

import csv
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_RATIO, TARGET_MEGABYTES = 5, 300
WIDE = "--wide" in sys.argv
METRICS = ("revenue=number", "refunded=binary", "latency=mean")
FEATURES = "country,zip,age,spent,member"
FRAME = "import liveband; liveband.Experiment('mail', db='one.db').to_pandas()"
SERVICE = """
import sys, time, select
from liveband import Experiment
shop, waits = Experiment("shop", arms=["a", "b"], db=sys.argv[1]), []
print(flush=True)
while not select.select([sys.stdin], [], [], 0.005)[0]:
    start = time.perf_counter()
    shop.choose().record(1)
    waits.append(time.perf_counter() - start)
print(f"{len(waits):,} pairs served, the slowest in {1000 * max(waits):.0f} ms")
"""


def write_files(rows: int) -> None:
    rng = random.Random(1)
    with open("list.csv", "w") as units, open("sales.csv", "w") as sales:
        units.write("unit,name" + f",{FEATURES}" * WIDE + "\n")
        sales.write("unit,reward,time" + ",revenue,refunded,latency" * WIDE + "\n")
        for row in range(rows):
            number = row * 7_368_787 % 99_999_989 if "--shuffled" in sys.argv else row
            unit = f"user{number}@example.com"
            moment = f"2026-03-02 {rng.randrange(10, 24)}:{rng.randrange(60):02}:{row % 60:02}"
            bought = rng.random() < 0.1
            known, measured = wide_cells(rng, bought) if WIDE else ("", "")
            units.write(f"{unit},Name {row}{known}\n")
            sales.write(f"{unit},{bought:d},{moment}{measured}\n")


def wide_cells(rng: random.Random, bought: bool) -> tuple[str, str]:
    country, member = rng.choice(["DE", "FR", "NO", "US"]), rng.choice(["yes", "no"])
    zip_code, age, spent = rng.randrange(20_000), rng.randrange(18, 80), rng.expovariate(0.01)
    known = f",{country},{zip_code:05},{age},{spent:.2f},{member}"
    order = f"{rng.expovariate(0.02):.2f},{rng.random() < 0.1:d}" if bought else ","
    return known, f",{order},{rng.randrange(100, 400)}"


def bare_load(path: str, *, indexed: bool) -> float:
    Path("bare.db").unlink(missing_ok=True)
    start = time.process_time()
    with open(path, newline="") as stream, sqlite3.connect("bare.db") as connection:
        reader = csv.reader(stream)
        header = next(reader)
        connection.execute(f"CREATE TABLE bare ({','.join(f'[{name}]' for name in header)})")
        if indexed:
            connection.execute("CREATE UNIQUE INDEX units ON bare (unit)")
        connection.executemany(f"INSERT INTO bare VALUES ({','.join('?' * len(header))})", reader)
    connection.close()
    return time.process_time() - start


def run(*arguments: str, program: tuple[str, str] = ("-m", "liveband")) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of one command."""
    command = [sys.executable, *program, *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(path: str, db: str, *arguments: str) -> None:
    if serve := "--serve" in sys.argv:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        service = subprocess.Popen([sys.executable, "-c", SERVICE, db], text=True, **pipes)
        service.stdout.readline()
    seconds, megabytes = run(*arguments, "--db", db)
    served = service.communicate("\n")[0].strip() if serve else ""
    if WIDE:  # the loop has no metrics or context to compare with
        return print(f"{arguments[0]:20}{seconds:6.1f} s {megabytes:4.0f} MB   {served}")
    indexed, plain = (bare_load(path, indexed=indexed) for indexed in (True, False))
    print(
        f"{arguments[0]:9}{seconds:6.1f} s {megabytes:4.0f} MB   {seconds / indexed:4.1f} times "
        f"{indexed:.1f} s indexed, {seconds / plain:4.1f} times {plain:.1f} s unindexed   {served}"
    )


def main() -> None:
    rows = int(next((word for word in sys.argv[1:] if word.isdigit()), 1_000_000))
    print(f"{rows:,} rows, CPU time. Targets: {TARGET_RATIO} times, {TARGET_MEGABYTES} MB")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_files(rows)
        metrics = [f"--metric={metric}" for metric in METRICS] * WIDE
        run("create", "mail", "--arm", "a", "--arm", "b", "--db", "one.db", *metrics)
        sent = ("--sent-at", "2026-03-02 09:00", *("--context", FEATURES) * WIDE)
        measure("list.csv", "one.db", "assign", "mail", "list.csv", "-o", "send.csv", *sent)
        measure("sales.csv", "one.db", "outcomes", "mail", "sales.csv")
        measure("ledger.csv", "one.db", "export", "mail", "-o", "ledger.csv")
        measure("ledger.csv", "two.db", "import", "mail", "ledger.csv")
        if WIDE:
            costs = {
                "export to Parquet": run("export", "mail", "-o", "all.parquet", "--db", "one.db"),
                "import from Parquet": run("import", "mail", "all.parquet", "--db", "three.db"),
                "to_pandas()": run(program=("-c", FRAME)),
            }
            for name, (seconds, megabytes) in costs.items():
                print(f"{name:20}{seconds:6.1f} s {megabytes:4.0f} MB")


if __name__ == "__main__":
    main()
