"""Serve the patients of a past trial: each choice takes the next real outcome of that arm.

    python examples/replay_patients.py indo_rct.csv --outcome pancreatitis
    liveband stats patients

The CSV has a column arm, and a column that is 1 where the bad outcome occurred.
"""

import argparse
import itertools
import json
from collections import defaultdict, deque

from liveband import Experiment, LivebandError
from liveband.files import read_rows


def replay(file: str, outcome: str, db: str | None) -> dict[str, dict[str, int]]:
    waiting: dict[str, deque[float]] = defaultdict(deque)
    for row in read_rows(file, text=["arm"], numbers=[outcome]):
        waiting[row["arm"]].append(row[outcome])
    # Fewer events are better, and a patient without an outcome is left out.
    experiment = Experiment("patients", list(waiting), db=db, goal="min", default_reward=None)
    counted = {arm: {"decisions": 0, "total": 0} for arm in waiting}
    first = sum(row.decisions for row in experiment.stats())
    for patient in itertools.count(first + 1):
        if not all(waiting.values()):
            break  # the next choice might find no real outcome left
        arm = str(experiment.choose(unit=patient).arm)
        event = waiting[arm].popleft()
        experiment.record(event, unit=patient)
        counted[arm]["decisions"] += 1
        counted[arm]["total"] += round(event)
    return counted


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file")
    parser.add_argument("--outcome", default="pancreatitis", help="the outcome's column")
    parser.add_argument("--db")
    options = parser.parse_args()
    try:
        print(json.dumps(replay(options.file, options.outcome, options.db), indent=2))
    except (LivebandError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
