"""asyncio, threads, small batches, context and metrics, each beside plain single calls.

Each starts from an empty SQLite file. They take short turns, so that all meet the same load.
"""

import argparse
import asyncio
import itertools
import random
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from peers import RATES, converts

from liveband import Experiment, Metric

TURNS = 10
METRICS = {"clicked": Metric("binary"), "revenue": Metric("number"), "latency": Metric("mean")}
VISITORS = itertools.cycle(
    [
        {
            "country": random.choice(["DE", "FR", "US", "JP"]),
            "device": random.choice(["mobile", "desktop"]),
            "age": random.randint(18, 80),
            "spend_before": round(random.lognormvariate(3, 1), 2),
            "returning": random.random() < 0.5,
        }
        for _ in range(1000)
    ]
)


def loop(step):
    """Each contender runs while `going()`, and returns how many visitors it served."""

    def run(experiment, going):
        count = 0
        while going():
            count += sum(step(experiment) or 1 for _ in range(10))
        return count

    return run


def pair(experiment, context=None):
    decision = experiment.choose(context=context)
    decision.record(converts(decision.arm))


def rich_pair(experiment):
    pair(experiment, next(VISITORS))


def reading(experiment):
    experiment.choose(context=next(VISITORS)).record(random.random(), metric="latency")


def choice(experiment):
    experiment.choose()


def rich_choice(experiment):
    experiment.choose(context=next(VISITORS))


def sticky(experiment):
    arm = experiment.choose(unit := str(uuid.uuid4())).arm
    experiment.record(converts(arm), unit=unit)


def ten(experiment):
    made = experiment.choose_many(10)
    experiment.record_many([converts(each.arm) for each in made], decisions=made)
    return 10


def threads(count):
    def run(experiment, going):
        with ThreadPoolExecutor(count) as pool:
            return sum(pool.map(loop(pair), [experiment] * count, [going] * count))

    return run


def tasks(count):
    async def visits(experiment, going):
        served = 0
        while going():
            for _ in range(10):
                decision = await experiment.achoose()
                await decision.arecord(converts(decision.arm))
            served += 10
        return served

    async def all_of(experiment, going):
        return sum(await asyncio.gather(*(visits(experiment, going) for _ in range(count))))

    return lambda experiment, going: asyncio.run(all_of(experiment, going))


SINGLE, CHOOSE, RICH = "single calls", "choose alone", {"metrics": METRICS}
# The name, how it runs, its settings, what it is compared with, and the target.
CONTENDERS = [
    (SINGLE, loop(pair), {}, SINGLE, None),
    ("64 asyncio tasks", tasks(64), {}, SINGLE, 1.5),
    ("1 asyncio task", tasks(1), {}, SINGLE, None),
    ("32 threads", threads(32), {}, SINGLE, 1),
    ("4 threads", threads(4), {}, SINGLE, None),
    ("batches of ten", loop(ten), {}, SINGLE, 3),
    ("sticky units", loop(sticky), {}, SINGLE, None),
    ("five features, three metrics", loop(rich_pair), RICH, SINGLE, 0.8),
    ("the same, recording a metric", loop(reading), RICH, SINGLE, 0.8),
    (CHOOSE, loop(choice), {}, CHOOSE, None),
    ("choose alone, five features", loop(rich_choice), RICH, CHOOSE, 0.8),
]


def rates(experiments, seconds, clock):
    served, spent = dict.fromkeys(experiments, 0), dict.fromkeys(experiments, 0.0)
    for turn in range(1, TURNS + 1):
        for name, run, *_ in CONTENDERS:
            began = clock()
            end = began + seconds * turn / TURNS - spent[name]
            served[name] += run(experiments[name], lambda end=end: clock() < end)
            spent[name] += clock() - began
    return {name: served[name] / spent[name] for name in experiments}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--cpu", action="store_true", help="go by CPU time, on a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    with tempfile.TemporaryDirectory() as folder:
        experiments = {
            name: Experiment("bench", list(RATES), db=f"{folder}/{place}.db", **settings)
            for place, (name, _, settings, _, _) in enumerate(CONTENDERS)
        }
        first, then = (rates(experiments, options.seconds, clock) for _ in range(2))
        for experiment in experiments.values():
            experiment.dispose()
    print(f"{'visitors a second':30} {'from empty':>15} {'continued':>16}")
    for name, _, _, base, target in CONTENDERS:
        figures = (f"{own[name]:8,.0f} {own[name] / own[base]:5.2f}x" for own in (first, then))
        print(f"{name:30}", *figures, f"(target {target}x)" if target else "", sep="  ")
