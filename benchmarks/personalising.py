"""`contextual` through a real Experiment: its speed, and the truth of what it reports.

python benchmarks/personalising.py speed|scale|verdict|evaluate [--size N] [--runs N]
python benchmarks/personalising.py hillstrom --path FILE
"""

import argparse
import multiprocessing
import tempfile
import time
from collections import Counter

import numpy as np

from liveband import Experiment, files, operations
from liveband.experiment import ledger_of
from liveband.inference.offpolicy.personalised import Personalised

FORK = multiprocessing.get_context("fork")
ARMS, POLICIES = list(range(5)), ("thompson", "contextual")


def visitors(count, rng):
    """Ten features, and the rates of five arms. The device and the age change the best one."""
    columns = {
        "device": rng.choice(["phone", "laptop", "tablet"], count, p=[0.55, 0.35, 0.1]),
        "country": np.char.add("c", rng.zipf(1.6, count).clip(max=20).astype(str)),
        "source": rng.choice(["search", "mail", "advert", "direct"], count),
        "browser": rng.choice(["chrome", "safari", "firefox"], count),
        "member": rng.random(count) < 0.3,
        "age": rng.integers(18, 80, count),
        "spend": rng.lognormal(4, 1, count).round(2),
        "visits": rng.poisson(3, count),
        "hour": rng.integers(24, size=count),
        "score": rng.random(count).round(3),
    }
    rates = np.full((count, 5), 0.08) * (1 + columns["member"][:, None])
    rates[:, 1] += 0.04 * (columns["device"] == "phone")
    rates[:, 2] += 0.06 * (columns["age"] > 60)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows], rates


def fill(experiment, count, rng):
    """In batches that grow with the history."""
    done = 0
    while done < count:
        size = min(max(done // 4, 200), 50_000, count - done)
        contexts, rates = visitors(size, rng)
        made = experiment.choose_many(contexts=contexts)
        earned = rng.random(size) < rates[np.arange(size), [each.arm for each in made]]
        experiment.record_many(earned.astype(int), decisions=made)
        done += size


def pairs(db, count, processes):
    """For each choose and record: the CPU's seconds, the clock's, and the clock's worst."""
    start, results = FORK.Barrier(processes), FORK.SimpleQueue()

    def work(seed):
        contexts, rates = visitors(count // processes, rng := np.random.default_rng(seed))
        earned = (rng.random(rates.shape) < rates).astype(int).tolist()
        experiment = Experiment("bench", db=db)
        start.wait()
        cpu, stamps = time.process_time(), [time.perf_counter()]
        for context, own in zip(contexts, earned, strict=True):
            decision = experiment.choose(context=context)
            decision.record(own[decision.arm])
            stamps.append(time.perf_counter())
        results.put((time.process_time() - cpu, stamps[0], stamps[-1], np.diff(stamps).max()))

    workers = [FORK.Process(target=work, args=(seed,)) for seed in range(processes)]
    for worker in workers:
        worker.start()
    cpu, first, last, worst = np.array([results.get() for _ in workers]).T
    for worker in workers:
        worker.join()
    return cpu.sum() / count, (last.max() - first.min()) / count, worst.max()


def speed(size=20_000, runs=1):
    """Both policies are given the same contexts, and store them."""
    with tempfile.TemporaryDirectory() as folder:
        for history in (0, 130_000):
            for policy in POLICIES:
                experiment = Experiment(
                    "bench", ARMS, policy=policy, db=f"{folder}/{policy}{history}"
                )
                fill(experiment, history, np.random.default_rng(0))
            for processes in (1, 8):
                found = {policy: [] for policy in POLICIES}
                for number, policy in enumerate(POLICIES * runs):
                    db = f"{folder}/{history}-{processes}-{number}"
                    operations.backup(db, db=f"{folder}/{policy}{history}")
                    found[policy].append(pairs(db, size, processes))
                print(f"{size:,} pairs after {history:,}, processes: {processes}")
                compare(*(np.median(each, axis=0) for each in found.values()))


def compare(plain, personal):
    for name, (cpu, wall, worst) in zip(POLICIES, (plain, personal), strict=True):
        print(f"  {name:11}{cpu * 1e6:5.0f} µs of CPU {1 / wall:7,.0f}/s  worst {worst:.2f} s")
    by_cpu, by_clock, _ = plain / personal
    print(f"  speed against thompson: {by_cpu:.2f} by CPU, {by_clock:.2f} by the clock", flush=True)


def scale(size=10_000_000, runs=15):
    """A new process opens the experiment and chooses, and then serves on."""

    def first_call(db, results):
        started = time.process_time()
        Experiment("bench", db=db).choose(context={"device": "phone", "age": 30})
        results.put(time.process_time() - started)

    with tempfile.TemporaryDirectory() as folder:
        rng, results = np.random.default_rng(0), FORK.SimpleQueue()
        places = {count: f"{folder}/{count}" for count in (10_000, size)}
        for count, db in places.items():
            experiment = Experiment("bench", ARMS, policy="contextual", db=db)
            started = time.process_time()
            fill(experiment, count, rng)
            print(f"Serving {count:,} took {time.process_time() - started:.0f} s", flush=True)
        opening = {count: [] for count in places}
        for count, db in [*places.items()] * runs:
            (worker := FORK.Process(target=first_call, args=(db, results))).start()
            opening[count].append(results.get())
            worker.join()
        for count, db in places.items():
            cpu, _, worst = pairs(db, 30_000, 1)
            print(f"{count:,} decisions. In CPU time:")
            print(f"  opening and the first choose {np.median(opening[count]) * 1e3:.1f} ms")
            print(f"  then {cpu * 1e6:.0f} µs a pair; by the clock the worst took {worst:.2f} s")


# The rates of each arm for each kind of visitor, the floor, and the visitors.
WORLDS = {
    "equal arms": ([[0.1, 0.1, 0.1], [0.3, 0.3, 0.3]], 0.1, 8_000),
    "one arm is best for all": ([[0.1, 0.16, 0.1], [0.3, 0.4, 0.3]], 0.1, 8_000),
    "each device has its arm": ([[0.1, 0.3], [0.3, 0.1]], 0.1, 16_000),
    "the same, at the default floor": ([[0.1, 0.3], [0.3, 0.1]], 0.01, 64_000),
    "the worse arm has the keener audience": ([[0.05, 0.35], [0.7, 0.5]], 0.1, 16_000),
}


def one_run(rates, floor, count, seed):
    rng, rates = np.random.default_rng(seed), np.array(rates)
    options = {"policy": "contextual", "reports": "all", "min_duration": 0, "floor": floor}
    experiment = Experiment("bench", range(rates.shape[1]), db=":memory:", seed=seed, **options)
    kinds, served, seen = np.zeros(0, int), [], Counter()
    for number in range(1, 17):
        size = count * (2 * number - 1) // 256
        own, ages = rng.integers(len(rates), size=size), rng.integers(18, 80, size).tolist()
        contexts = [{"device": f"d{kind}", "age": age} for kind, age in zip(own, ages, strict=True)]
        made = experiment.choose_many(contexts=contexts)
        served += [each.arm for each in made]
        earned = rng.random(size) < rates[own, served[-size:]]
        experiment.record_many(earned.astype(int), decisions=made)
        kinds = np.append(kinds, own)
        if number % 2:
            continue
        verdict, means = experiment.verdict(), rates[kinds]
        pages = list(ledger_of(experiment).pages())
        personal = np.array([bool(each) for page in pages for each in page.stored("chances")[0]])
        favourite = np.hstack([page.chances[page.row].argmax(axis=1) for page in pages])
        if verdict.personalising:
            gains = (rates[kinds, favourite][:, None] - means)[personal].mean(axis=0)
            low, high = verdict.personalising.interval
            seen["missed the gain"] |= not low - 1e-9 <= gains.min() <= high + 1e-9
        seen["personalise"] |= verdict.status == "personalise"
        if verdict.winner is not None:
            rivals = np.delete(rates, verdict.winner, axis=1)
            seen[
                "right winner" if (rates[:, [verdict.winner]] > rivals).all() else "false winner"
            ] = 1
    low, high = experiment.gain(vs="best").interval
    seen["gain() covers"] = low <= rates[kinds, served].sum() - means.sum(axis=0).max() <= high
    ends = np.array([row.interval for row in experiment.stats()]).T
    seen["stats() covers"] = ((ends[0] <= means.mean(0)) & (means.mean(0) <= ends[1])).mean()
    return seen


def verdict(size=None, runs=40):
    """Eight looks a run. A claim or a miss counts if it came at any of them."""
    for name, (rates, floor, count) in WORLDS.items():
        total = Counter()
        for seed in range(runs):
            total.update(
                {k: float(v) for k, v in one_run(rates, floor, size or count, seed).items()}
            )
        print(f"{name}: " + ", ".join(f"{k} {v / runs:.0%}" for k, v in total.items()), flush=True)


def evaluate(size=6_000, runs=40):
    """Logs of an uneven fixed split. The truth is what the scored chances were really worth."""

    class Watched(Personalised):
        def add(self, arms, chances, rewards, targets=None):
            means = self.means[self.rows : self.rows + len(arms)]
            self.truth += (means * (self.target if targets is None else targets)).sum()
            super().add(arms, chances, rewards, targets)

    split = np.array([0.4, 0.2, 0.2, 0.1, 0.1])
    for name, strength in (("no feature matters", 0), ("two features matter", 3)):
        found = []
        for seed in range(runs):
            contexts, rates = visitors(size, rng := np.random.default_rng(seed))
            rates = rates[:, :1] + strength * (rates - rates[:, :1])
            arms = rng.choice(5, size, p=split)
            sums = Watched(5, np.arange(5), binary=True, goal="max", floor=0.01)
            sums.means, sums.truth = rates, 0.0
            sums.learn(
                arms, split[arms], 1.0 * (rng.random(size) < rates[np.arange(size), arms]), contexts
            )
            value, gain = sums.estimates(0.05, trusted=True)[2], sums.over_best(0.05)[1]
            truths = sums.truth / size, sums.truth / size - rates.mean(axis=0).max()
            covered = [
                e.interval[0] <= t <= e.interval[1]
                for e, t in zip((value, gain), truths, strict=True)
            ]
            found.append([value.value - truths[0], *covered, gain.interval[0] > 0, truths[1]])
        line = "bias {:+.4f}, covers the mean {:.0%} and the gain {:.0%}, "
        line += "claims a gain {:.0%}; the true gain is {:+.4f}"
        print(f"{name}: {line.format(*np.mean(found, axis=0))}", flush=True)


def hillstrom(path):
    features = "recency,history,mens,womens,zip_code,newbie,channel"
    with tempfile.TemporaryDirectory() as folder:
        columns = {"arm_column": "segment", "reward_column": "visit", "context": features}
        files.import_history("mail", path, db=f"{folder}/db", split="equal", **columns)
        experiment, started = Experiment("mail", db=f"{folder}/db"), time.process_time()
        found = files.evaluate(experiment, "contextual")
        print(f"{time.process_time() - started:.1f} s: {found}\n{experiment.explain()}")
        print(files.evaluate(experiment, f"fixed:weights={found.best_arm}:1").doubly_robust)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "scale", "verdict", "evaluate", "hillstrom"])
    parser.add_argument("--size", type=int)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--path", help="Of Hillstrom's data, as a CSV file.")
    given = {key: value for key, value in vars(parser.parse_args()).items() if value}
    globals()[given.pop("part")](**given)
