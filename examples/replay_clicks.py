"""Serve the arms of a past test at their real click rates, from four processes.

    python examples/replay_clicks.py upworthy.csv --test 2
    liveband stats headlines

The CSV has the columns arm, impressions and clicks, and a column test if it holds several.
"""

import argparse
import json
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from liveband import Experiment, LivebandError
from liveband.files import read_rows

WORKERS = 4


def serve(
    experiment: Experiment, rates: dict[str, float], visitors: int
) -> Counter[tuple[str, str]]:
    counted: Counter[tuple[str, str]] = Counter()
    for _ in range(visitors):
        decision = experiment.choose()
        clicked = random.random() < rates[str(decision.arm)]
        decision.record(clicked)
        counted[str(decision.arm), "decisions"] += 1
        counted[str(decision.arm), "total"] += clicked
    return counted


def click_rates(file: str, test: str | None) -> dict[str, float]:
    rows = read_rows(
        file, text=["arm", "test"] if test else ["arm"], numbers=["impressions", "clicks"]
    )
    rows = [row for row in rows if test is None or row["test"] == test]
    rates = {row["arm"]: row["clicks"] / row["impressions"] for row in rows}
    if not rates or len(rates) < len(rows):
        raise ValueError("pick one of the file's tests with --test")
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file")
    parser.add_argument("--test", help="which test of the file to serve")
    parser.add_argument("--visitors", type=int, default=5000, help="for each process")
    parser.add_argument("--db")
    options = parser.parse_args()
    try:
        rates = click_rates(options.file, options.test)
        experiment = Experiment("headlines", arms=list(rates), db=options.db)
    except (LivebandError, ValueError, ZeroDivisionError) as error:
        parser.error(str(error))
    with ProcessPoolExecutor(WORKERS) as pool:
        jobs = [pool.submit(serve, experiment, rates, options.visitors) for _ in range(WORKERS)]
    counted = sum((job.result() for job in jobs), Counter())
    fields = ("decisions", "total")
    print(json.dumps({arm: {f: counted[arm, f] for f in fields} for arm in rates}, indent=2))


if __name__ == "__main__":
    main()
