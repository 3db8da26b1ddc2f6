"""The example programs and the demo, as a user runs them."""

import json
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.cookiejar import CookieJar

import pytest
from support import ROOT, free_port, liveband

from liveband import Experiment


def check_against_stats(program, name, *arguments):
    command = [sys.executable, ROOT / "examples" / program, *arguments]
    counted = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    rows = json.loads(liveband("stats", name, "--json").stdout)["arms"]
    assert counted == {row["arm"]: {f: row[f] for f in ("decisions", "total")} for row in rows}
    assert all(row["rewards"] == row["decisions"] for row in rows)
    return counted


def test_real_click_rates_from_four_processes(shared_data):
    file = shared_data / "upworthy.csv"
    counted = check_against_stats("replay_clicks.py", "headlines", file, "--test", "2")
    assert sum(arm["decisions"] for arm in counted.values()) == 20_000
    assert max(counted, key=lambda arm: counted[arm]["decisions"]) == "d"


def test_real_patients(shared_data):
    file = shared_data / "indo_rct.csv"
    counted = check_against_stats("replay_patients.py", "patients", file)
    # It ends when one arm's real patients run out, and then that arm has its published count.
    published = {"indomethacin": (295, 27), "placebo": (307, 52)}
    assert any(tuple(counted[arm].values()) == published[arm] for arm in published)


@pytest.mark.long
def test_the_demo_shows_a_sample_average_going_stale():
    seasons = json.loads(liveband("demo", "medicine", "--json", "--db", "demo.db").stdout)[
        "seasons"
    ]

    def error(estimator):
        return sum(
            abs(estimate - rate)
            for season in seasons[1:]
            for estimate, rate in zip(season["estimates"][estimator], season["rates"], strict=True)
        )

    assert error("constant-alpha") < 0.85 * error("sample-average")
    assert seasons[-1]["best"] == "summer-pill"
    assert sum(row.rewards for row in Experiment("demo-auto", db="demo.db").stats()) == 131 * 60


def test_the_web_shop_under_a_preloading_server():
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "gunicorn", "--preload", "--workers", "4", "--bind", address]
    command += ["--pythonpath", ROOT / "examples", "--max-requests", "60", "web_shop:app"]

    def visit(number):
        cookies = urllib.request.HTTPCookieProcessor(CookieJar())
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
        first, second = (json.load(browser.open(f"http://{address}/", timeout=60)) for _ in "12")
        assert first == second
        if number % 3 == 0:
            sent = [json.load(browser.open(f"http://{address}/buy", b"", 60)) for _ in "12"]
            assert [reply["status"] for reply in sent] == ["recorded", "duplicate"]
        return first["button"], number % 3 == 0

    with subprocess.Popen(command) as server:
        try:
            for _ in range(600):
                try:
                    visits = [visit(0)]
                    break
                except urllib.error.URLError:
                    time.sleep(0.1)
            with ThreadPoolExecutor(8) as pool:
                visits += pool.map(visit, range(1, 200))
        finally:
            server.terminate()
    for row in Experiment("buy-button").stats():
        own = [bought for arm, bought in visits if arm == row.arm]
        assert (row.decisions, row.total) == (len(own), sum(own))
