"""Time the pages: one large experiment's, and the list of many.

python benchmarks/report.py page [--decisions N] [--arms K] [--keep FOLDER]
python benchmarks/report.py list [--experiments N] [--times K] [--keep FOLDER]
python benchmarks/report.py first [--experiments N] [--times K] [--most N] [--keep FOLDER]
"""

import argparse
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from prometheus_client import CollectorRegistry, generate_latest

from liveband import Experiment
from liveband.integrations.prometheus import LivebandCollector
from liveband.report.dashboard import create_app
from liveband.store import schema

DAY = 86_400
DAYS, BATCHES = 28, 336
REPEATS = 5


def serve(db, decisions, arms):
    """Four weeks of a shop. Orders take hours, a banner wears out, and an arm joins late."""
    now = [time.time() - DAYS * DAY]
    names = ["current", "free-shipping", "countdown", *(f"banner-{n}" for n in range(4, arms))]
    shop = Experiment("checkout", names, db=db, window="2d", clock=lambda: now[0], seed=1)
    generator, orders = np.random.default_rng(1), []
    for batch in range(BATCHES):
        day = batch * DAYS / BATCHES
        if batch == BATCHES // 4:
            shop.add_arm("reviews", reason="Ready from the design team")
        rates = {"current": 0.04, "free-shipping": 0.056, "reviews": 0.044}
        rates["countdown"] = 0.075 if day < 13 else 0.03
        made = shop.choose_many(decisions * (batch + 1) // BATCHES - decisions * batch // BATCHES)
        bought = generator.random(len(made)) < [rates.get(d.arm, 0.035) for d in made]
        delays = generator.lognormal(np.log(2 * 3_600), 1.1, len(made))
        orders += [(now[0] + delays[i], made[i].id) for i in bought.nonzero()[0]]
        now[0] += DAYS * DAY / BATCHES
        due = [order for order in orders if order[0] <= now[0]]
        orders = [order for order in orders if order[0] > now[0]]
        shop.record_many([1] * len(due), decisions=[id for _, id in due], at=[t for t, _ in due])


def many(db, count):
    """Each had 200 decisions at some time in the last month, and a third have a better arm."""
    generator = np.random.default_rng(1)
    for number in range(count):
        when = time.time() - generator.uniform(0, 30 * DAY)
        test = Experiment(f"test-{number}", ["a", "b"], db=db, clock=lambda when=when: when)
        made = test.choose_many(200)
        rates = [0.4 if decision.arm == "b" and number % 3 == 0 else 0.1 for decision in made]
        test.record_many(generator.random(200) < rates, decisions=made)


def barely_begun(db, count, most):
    """Each has arms of its own and up to so many single decisions, most of them with a reward."""
    generator = np.random.default_rng(1)
    for number in range(count):
        test = Experiment(f"test-{number}", ["old", f"new-{number}"], db=db)
        for _ in range(generator.integers(most + 1)):
            decision = test.choose()
            if generator.random() < 0.7:
                decision.record(int(generator.random() < 0.3))


def multiplied(db, times):
    """A database with so many copies of each experiment, its stored rows included."""
    target = db.with_name("multiplied.db")
    for old in target.parent.glob("multiplied.db*"):
        old.unlink()
    with closing(sqlite3.connect(db)) as source:
        source.execute("VACUUM INTO ?", [str(target)])
    with closing(sqlite3.connect(target)) as copy, copy:
        (last,) = copy.execute("SELECT max(id) FROM liveband_experiments").fetchone()
        for shift in range(last, times * last, last):
            changed = {"name": f"name || '-{shift}'"}
            changed["config"] = f"replace(config, '\"new-', '\"new-{shift}-')"
            for table in (schema.experiments, *schema.OF_EXPERIMENTS):
                key = "id" if table is schema.experiments else "experiment"
                new = changed | {key: f"{key} + {shift}"}
                names = [f'"{column.name}"' for column in table.c]
                values = [new.get(column.name, f'"{column.name}"') for column in table.c]
                copy.execute(
                    f"INSERT INTO {table.name} ({', '.join(names)}) "
                    f"SELECT {', '.join(values)} FROM {table.name} WHERE {key} <= {last}"
                )
    return target


def timed(label, work, repeats=REPEATS):
    """Medians. The CPU time is this process's and its children's."""
    walls, cpus = [], []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), sum(os.times()[:4])
        work()
        walls.append(time.perf_counter() - wall)
        cpus.append(sum(os.times()[:4]) - cpu)
    wall, cpu = map(statistics.median, (walls, cpus))
    print(f"{label:44}{wall:8.2f} s, {cpu:.2f} s of CPU", flush=True)


def command(*arguments):
    line = [sys.executable, "-m", "liveband", *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True)


def get(client, path):
    def fetch():
        assert client.get(path).status_code == 200

    return fetch


def scrape(db):
    registry = CollectorRegistry()
    registry.register(LivebandCollector(db=db))
    return lambda: generate_latest(registry)


def time_page(db, options):
    if not db.exists():
        serve(db, options.decisions, options.arms)
    shop, page = Experiment("checkout", db=db), db.with_suffix(".html")
    report = command("report", "checkout", "--db", db, "-o", page)
    timed("liveband report, with Python's start", report)
    print(
        f"{sum(arm.decisions for arm in shop.stats()):,} decisions, {page.stat().st_size:,} bytes"
    )
    for _ in range(2):  # a new dashboard each time, which can reuse no page
        timed(
            "the dashboard's page",
            get(create_app(db).test_client(), "/experiment?name=checkout"),
            1,
        )
    if options.full:
        timed(
            "liveband report --full",
            command("report", "checkout", "--db", db, "-o", page, "--full"),
            1,
        )


def time_list(db, options):
    if not db.exists():
        many(db, options.experiments)
    print(f"{options.experiments:,} experiments, before any row is stored")
    timed("liveband list --wait", command("list", "--wait", "--db", db), 1)
    timed("a scrape", scrape(db), 1)
    for times, each in ((1, db), (options.times, multiplied(db, options.times))):
        print(f"{times * options.experiments:,} experiments")
        timed("liveband list, with Python's start", command("list", "--db", each))
        timed("liveband list --json", command("list", "--json", "--db", each))
        timed("the dashboard's list", get(create_app(each).test_client(), "/"))
        timed("a scrape", scrape(each))


def time_first(db, options):
    if not db.exists():
        barely_begun(db, options.experiments, options.most)
    print(f"{options.times * options.experiments:,} experiments, each time on a new copy")
    timed("Python's start", command("list", "--db", db.with_name("none.db")), 1)
    for words in (["list"], ["list", "--json"]):
        timed(
            " ".join(["liveband", *words]),
            command(*words, "--db", multiplied(db, options.times)),
            1,
        )
    timed("a scrape", scrape(multiplied(db, options.times)), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["page", "list", "first"], nargs="?", default="page")
    parser.add_argument("--decisions", type=int, default=5_000_000)
    parser.add_argument("--arms", type=int, default=4)
    parser.add_argument("--full", action="store_true", help="also the page with every chart")
    parser.add_argument("--experiments", type=int, default=1_000)
    parser.add_argument("--times", type=int, default=10, help="copies for a longer list")
    parser.add_argument("--most", type=int, default=10, help="decisions in one that has just begun")
    parser.add_argument("--keep", type=Path, help="a folder for the database, to use again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        measure = {"page": time_page, "list": time_list, "first": time_first}[options.what]
        measure(folder / f"{options.what}.db", options)


if __name__ == "__main__":
    main()
