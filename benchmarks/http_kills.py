"""Kill the HTTP server or one of its workers under load, and compare the ledger with the answers.

    python benchmarks/http_kills.py [--kills 200] [--db postgresql://.../an_empty_database]

Clients send each call until it is answered, with one Idempotency-Key. No decision has a unit, and
the readings of a mean have no key, so only that header can keep a retry from counting twice.
It needs Linux, where /proc tells which workers are serving.
"""

import argparse
import collections
import http.client
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from liveband import Experiment, Metric, operations
from liveband.experiment import ledger_of
from liveband.serving import ids
from liveband.store import schema

CLIENTS = 8
PATIENCE = 120  # seconds


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


class Client:
    """Shops until told to stop, and keeps every answer."""

    def __init__(self, port, seed, busy):
        self.link = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        self.draw, self.busy = random.Random(seed), busy
        self.stopped = False
        self.arms = {}  # by the decision's id
        self.rewards = collections.Counter()  # by the decision's id and the value
        self.counts = collections.Counter()

    def call(self, action, **body):
        self.busy.wait()
        headers = {"Content-Type": "application/json", "Idempotency-Key": str(uuid.uuid4())}

        def attempt():
            try:
                self.link.request(
                    "POST", f"/v1/experiments/shop/{action}", json.dumps(body), headers
                )
                answer = self.link.getresponse()
                document = json.loads(answer.read())
            except (OSError, http.client.HTTPException) as error:
                self.link.close()
                refused = isinstance(error, ConnectionRefusedError)
                self.counts["calls cut off and sent again"] += not refused
                time.sleep(0.05)
                return None
            assert answer.status == 200, document
            return document

        document = wait_for(attempt, "an answer")
        self.counts["answered calls"] += 1
        if "duplicate" in document.get("statuses", [document.get("status")]):
            self.counts["rewards that were committed but not answered"] += 1
        return document

    def shop(self):
        while not self.stopped:
            metric, value = self.draw.choice([None, "latency"]), self.draw.randrange(1, 10**6)
            if self.draw.random() < 0.2:
                made = self.call("choose_many", n=5)["decisions"]
                given = [decision["id"] for decision in made]
                self.call("record_many", rewards=[value] * 5, decisions=given, metric=metric)
                self.link.close()  # so that a new worker gets its share
            else:
                made = [self.call("choose")]
                self.call("record", reward=value, decision=made[0]["id"], metric=metric)
            self.arms |= {decision["id"]: decision["arm"] for decision in made}
            self.rewards.update((decision["id"], value) for decision in made)


class Server:
    def __init__(self, db, port, workers):
        line = [sys.executable, "-m", "liveband", "serve", "--db", db, "--port", str(port)]
        line += ["--workers", str(workers)]
        self.process = subprocess.Popen(line, stdout=subprocess.DEVNULL, start_new_session=True)
        self.port = port

    def busy_workers(self):
        """The children that hold a client's connection."""
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        established = (r for r in rows if r[1].endswith(f":{self.port:04X}") and r[3] == "01")
        sockets = {f"socket:[{row[9]}]" for row in established}
        pid, found = self.process.pid, []
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with suppress(OSError):
                if sockets.intersection(map(os.readlink, Path(f"/proc/{child}/fd").iterdir())):
                    found.append(int(child))
        return found

    def port_is_free(self):
        with suppress(OSError), socket.create_server(("127.0.0.1", self.port)):
            return True

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def kill_under_load(db, port, clients, busy, draw, of_server, of_worker):
    def answered():
        return sum(client.counts["answered calls"] for client in clients)

    def load():
        busy.set()
        enough = answered() + draw.randrange(50, 150)
        wait_for(lambda: answered() >= enough, "the server")
        time.sleep(draw.uniform(0, 0.01))

    kills = 0
    for _ in range(of_server):
        with Server(db, port, 1) as server:
            load()
        assert server.process.returncode == -signal.SIGKILL, "the server ended by itself"
        kills += 1
    with Server(db, port, 2) as server:
        for _ in range(of_worker):
            load()
            os.kill(draw.choice(wait_for(server.busy_workers, "a worker")), signal.SIGKILL)
            kills += 1
        load()
        busy.clear()
        # Workers must not outlive their parent, or no new server could start.
        server.process.kill()
        wait_for(server.port_is_free, "the workers to end")
    return kills


def compare(shop, clients):
    """How many answered decisions and rewards the ledger lacks, and how many more it has."""
    with ledger_of(shop).database.read() as session:
        made, earned = schema.decisions.c, schema.rewards.c
        decisions = session.rows(sa.select(made.id, made.token, made.arm))
        rewards = session.rows(sa.select(earned.decision, earned.value))
    public, arms = {id: ids.write(id, token) for id, token, _ in decisions}, shop.arms
    stored = collections.Counter((public[id], arms[arm]) for id, _, arm in decisions)
    stored.update((public[id], value) for id, value in rewards)
    answered = collections.Counter()
    for client in clients:
        answered.update([*client.arms.items(), *client.rewards.elements()])
    return {"lost": (answered - stored).total(), "doubled": (stored - answered).total()}


def run(db, draw, of_server, of_worker):
    metrics = {"latency": Metric("mean")}
    shop = Experiment("shop", ["a", "b", "c"], db=db, rewards="number", metrics=metrics)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    busy = threading.Event()
    clients = [Client(port, draw.random(), busy) for _ in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        shopping = [pool.submit(client.shop) for client in clients]
        try:
            kills = kill_under_load(db, port, clients, busy, draw, of_server, of_worker)
        finally:
            for client in clients:
                client.stopped = True
            busy.set()
            with Server(db, port, 1):  # for the calls that are still unanswered
                for each in shopping:
                    each.result()
    assert not operations.verify(db).faults
    counts = sum((client.counts for client in clients), collections.Counter())
    return {"kills": kills, **counts, **compare(shop, clients)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--db")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        half = given.kills // 2
        found = run(given.db or f"{folder}/shop.db", random.Random(1), half, given.kills - half)
    for what, count in found.items():
        print(f"{count:>9,} {what}")
    sys.exit(bool(found["lost"] or found["doubled"]))
