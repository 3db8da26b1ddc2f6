"""`choose` over HTTP, beside FastAPI over the ORM recipe and a plain loop over the library.

    python benchmarks/http_speed.py [--seconds 3] [--rounds 3] [--workers 1] [--returning 0]

It needs wrk. Both servers run on uvicorn and SQLite, on loopback, and take turns in each round.
Every call names a unit, and liveband's has a server key. `--returning` is the share of calls
whose unit has been seen before.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import peers
from http_kills import wait_for

from liveband import Experiment, operations
from liveband.inputs.hosts import listen

PATH = "v1/experiments/bench/choose"
SCRIPT = """
local prefix, returning, sent
function init(given)
  prefix, returning, sent = given[1], tonumber(given[2]), 0
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["X-API-Key"] = given[3]
end
function request()
  local unit = sent + 1
  if sent > 0 and math.random() < returning then unit = math.random(sent) else sent = unit end
  return wrk.format("POST", nil, nil, '{"unit":"' .. prefix .. unit .. '"}')
end
function done(all, latency)
  local e = all.errors
  io.write(string.format("[%d, %f, %f, %d]", all.requests, all.duration / 1e6,
    latency:percentile(99) / 1e3, e.connect + e.read + e.write + e.status))
end
"""


def recipe():
    """The recipe in an ordinary FastAPI endpoint. It stores no decision, and so is not sticky."""
    import fastapi
    import pydantic

    class Body(pydantic.BaseModel):
        unit: str

    app, (choose, _) = fastapi.FastAPI(), peers.orm_calls(os.environ["RECIPE_DB"])

    @app.post(f"/{PATH}")
    def endpoint(body: Body):
        return {"arm": choose()}

    return app


def answers(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(url, timeout=60):
        return True


@contextmanager
def running(line, url=None, **options):
    with subprocess.Popen(
        [sys.executable, "-m", *line], stdout=subprocess.PIPE, **options
    ) as server:
        try:
            url = url or server.stdout.readline().split()[1].decode()
            wait_for(lambda: answers(f"{url}openapi.json"), "the server")
            yield url
        finally:
            server.terminate()


def wrk(url, connections, seconds, script, returning, key):
    """Requests a second, and the 99th percentile in milliseconds."""
    line = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s", "-s", script]
    line += [url + PATH, "--", f"{random.getrandbits(32):x}-", str(returning), key]
    printed = subprocess.check_output(line, text=True)
    requests, took, slow, errors = json.loads(printed.splitlines()[-1])
    assert not errors, printed
    return requests / took, slow


def loop(experiment, seconds, returning):
    prefix, calls, seen, started = f"{random.getrandbits(32):x}-", 0, 0, time.monotonic()
    while (took := time.monotonic() - started) < seconds:
        if seen and random.random() < returning:
            unit = random.randint(1, seen)
        else:
            unit = seen = seen + 1
        experiment.choose(f"{prefix}{unit}")
        calls += 1
    return calls / took, None


def measure(folder, seconds, rounds, workers, returning):
    db, script = f"{folder}/served.db", f"{folder}/choose.lua"
    Path(script).write_text(SCRIPT)
    Experiment("bench", list(peers.RATES), db=db)
    key = operations.create_key("bench", "server", db=db)
    looped = Experiment("bench", list(peers.RATES), db=f"{folder}/looped.db")
    listener, url = listen("127.0.0.1", 0)
    with listener:
        port = listener.getsockname()[1]
    uvicorn = ["uvicorn", "--factory", "http_speed:recipe", "--app-dir", Path(__file__).parent]
    uvicorn += ["--port", str(port), "--log-level", "warning"]
    serve = ["liveband", "serve", "--db", db, "--port", "0", "--workers", str(workers)]
    env = os.environ | {"RECIPE_DB": f"{folder}/recipe.db"}
    with running(uvicorn, url, env=env) as theirs, running(serve) as ours:
        contenders = {("library loop", 1): lambda took: loop(looped, took, returning)}
        for name, url in [("recipe", theirs), ("liveband", ours)]:
            for n in (1, 64):
                contenders[name, n] = lambda took, url=url, n=n: wrk(
                    url, n, took, script, returning, key
                )
        for run in contenders.values():
            run(1)  # to warm up
        taken = [{name: run(seconds) for name, run in contenders.items()} for _ in range(rounds)]
    return {name: [each[name] for each in taken] for name in contenders}


def main():
    parser = argparse.ArgumentParser()
    for name, default in {"seconds": 3, "rounds": 3, "workers": 1, "returning": 0.0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    with tempfile.TemporaryDirectory() as folder:
        found = measure(folder, **vars(parser.parse_args()))
    rates = {}
    for (name, connections), rounds in found.items():
        speeds, slow = zip(*rounds, strict=True)
        rate = rates[name, connections] = statistics.median(speeds)
        tail = f", p99 {statistics.median(slow):.1f} ms" if slow[0] else ""
        spread = f"{min(speeds):,.0f} to {max(speeds):,.0f}"
        print(f"{name:13}{connections:3} at once: {rate:7,.0f} a second ({spread}){tail}")
    for ours, theirs, target in [
        (64, ("recipe", 64), 15),
        (64, ("library loop", 1), 1),
        (1, ("recipe", 1), 3),
    ]:
        times = rates["liveband", ours] / rates[theirs]
        print(f"{ours:2} at once: {times:.2f} times the {theirs[0]} (target: {target})")


if __name__ == "__main__":
    main()
