import http.client
import json
import re
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from support import ROOT, free_port, liveband

from liveband import Experiment, Metric
from liveband.display.text import moment
from liveband.report import page_for, report
from liveband.report.dashboard import create_app
from liveband.sim import World, compare
from liveband.sim.design import design

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</title></style></svg>{0}{arm}",
    "W" * 200,
]
NAMES = [*HOSTILE[:2], "..", "a/b?c=d#e", "100% +&", " süß 试验 "]
# Text that leaves the screen, or a chart's label that runs into its neighbour.
MISPLACED = """() => {
  const boxes = [...document.querySelectorAll('figure > svg > text')]
    .map(text => [text.textContent, text.getBoundingClientRect()]).filter(([_, box]) => box.width);
  const meet = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return boxes.filter(([_, a]) => a.left < 0 || a.right > innerWidth
    || boxes.some(([_, b]) => a !== b && meet(a, b))).map(([text]) => text);
}"""


def coin(generator, place, hour):
    return generator.random() < 0.2 + 0.1 * (place % 4)


@contextmanager
def tab(browser, width=1100):
    """Fails if the page opens a dialog, logs an error, or fetches anything but itself."""
    with closing(browser.new_page(viewport={"width": width, "height": 800})) as page:
        surprises = []
        page.on("console", lambda message: surprises.append(message.text))
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.on(
            "request",
            lambda r: r.is_navigation_request() or r.url == page.url or surprises.append(r.url),
        )
        yield page
        assert not surprises


def read(browser, folder, markup):
    """The page's text, after checking it at the widths of a phone, a tablet and a desktop."""
    path = folder / "page.html"
    path.write_text(markup, encoding="utf-8")
    with tab(browser) as page:
        page.goto(path.as_uri())
        assert page.locator("script, img").count() == 0
        return fitted(page)


def fitted(page):
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    for width in (360, 800, 1100):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(MISPLACED) == []
    return page.inner_text("body")


@pytest.mark.parametrize(
    ("arms", "hours", "words"),
    [
        (2, 0, "No decisions yet"),
        (1, 3, "nothing to split"),
        (3, 40, "95% interval is"),
        (200, 10, "194 other arms"),
    ],
)
def test_a_report_fits_the_screen(browser, run, tmp_path, arms, hours, words):
    shop = run([f"arm {number}" for number in range(arms)], coin, hours)
    assert words in read(browser, tmp_path, report(shop))


def test_twelve_long_names_and_five_metrics_fit_the_screen(browser, sqlite_db, clock, tmp_path):
    arms = [f"Summer sale headline with a very long name, variant {n}" for n in range(9)]
    arms += ["夏のセール：今だけ全品半額", "تخفيضات الصيف الكبرى", "W" * 60]
    metrics = {name: Metric("binary") for name in ("basket", "返品", HOSTILE[0], "x" * 80)}
    metrics["latency"] = Metric("mean", goal="min", cap=9)
    settings = {"policy": "fixed:weights=4/4/4/1/1/1/1/1/1/1/1/1", "window": "1h"}
    shop = Experiment(
        "首页 " * 30, arms, db=sqlite_db, clock=clock, seed=1, metrics=metrics, **settings
    )
    generator = np.random.default_rng(1)
    for _ in range(4):
        made = shop.choose_many(600)
        for metric in (None, *metrics):
            shop.record_many(generator.random(600) < 0.4, decisions=made, metric=metric)
        clock.advance(86_400)
    markup = report(shop)
    shown = " ".join(read(browser, tmp_path, markup).split())
    for metric in (None, *metrics):
        for row in shop.verdict(metric=metric).differences:
            scale = 1 if metric == "latency" else 100
            cells = [row.arm, *row.lift_cells(), *row.cells(scale)[1:]]
            assert " ".join(cells).replace(" - ", " ") in shown
    labels = re.findall(r'class="inside"[^>]*>([^<]*)', markup)
    assert len(set(labels)) == len(labels) >= 3


def test_the_top_of_a_winners_page_needs_no_scrolling(browser, run, tmp_path):
    shop = run(["a", "b"], coin, 12, 300, policy="fixed", window="1h")
    verdict = shop.verdict()
    with tab(browser) as page:
        page.set_content(report(shop))
        for width in (360, 1100):
            page.set_viewport_size({"width": width, "height": 640})
            box = page.locator(".top").bounding_box()
            assert box["y"] + box["height"] < 640
        assert len({tile.bounding_box()["y"] for tile in page.locator(".top dt").all()}) == 1
        top = page.inner_text(".top")
    wanted = ["Ship “b”", *verdict.differences[0].lift_cells(), "At most 5%", moment(verdict.since)]
    assert all(part in top for part in wanted)


def test_names_stay_text(browser, run, tmp_path):
    shop = run(HOSTILE, coin, name=HOSTILE[2])
    shop.pause_arm(HOSTILE[2], reason=HOSTILE[0])
    shop.add_arm("\u202egnp\x1b")
    shown = read(browser, tmp_path, report(shop))
    assert all(name in shown for name in HOSTILE) and f"Paused {HOSTILE[2]}" in shown
    assert "\\u202egnp\\x1b" in shown and "\u202e" not in shown


def test_simulations_and_designs_fit_the_screen(browser, tmp_path):
    rivals = {HOSTILE[0]: {"policy": "greedy"}, HOSTILE[1]: {"policy": "ucb"}}
    compared = compare(World([0.2, 0.5], horizon=300), rivals, runs=10, seed=1)
    shown = read(browser, tmp_path, page_for(compared))
    assert HOSTILE[0] in shown and compared.best.summary()["regret"].text() in shown
    planned = design(ROOT / "examples" / "trial.toml", runs=100)
    shown = read(browser, tmp_path, page_for(planned))
    assert all(sentence in shown for sentence in (*planned.warnings, *planned.findings))


@contextmanager
def dashboard(*arguments):
    command = [sys.executable, "-m", "liveband", "dashboard", "--port", "0", "--json", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield json.loads("".join(server.stdout.readline() for _ in range(3)))["url"]
        finally:
            server.send_signal(signal.SIGINT)


def status(url, host, method="GET"):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request(method, "/", headers={"Host": host})
        return connection.getresponse().status


def test_the_dashboard_is_live_and_opens_any_name(browser, sqlite_db):
    shops = [Experiment(name, ["a", "b"], db=sqlite_db) for name in NAMES]
    with dashboard("--db", sqlite_db) as url, tab(browser, 360) as page:
        page.goto(url)
        for name in NAMES:
            page.get_by_role("link", name=name.strip(), exact=True).click()
            assert page.text_content("h1") == name
            page.get_by_text("All experiments").click()
        for count in ("0", "1,234"):
            page.get_by_role("link", name="..", exact=True).click()
            assert page.locator("dd b").last.inner_text() == count
            shops[NAMES.index("..")].choose_many(1_234)
            page.get_by_text("All experiments").click()


def test_the_refresh_keeps_the_readers_place(browser, run, db, clock):
    clock.now = time.time() - 86_400
    shop = run(["a", "b"], coin, 12, 300, db=db, policy="fixed", window="1h")
    Experiment("other", ["a", "b"], db=db).archive()
    with dashboard("--db", db, "--refresh", "1") as url, tab(browser) as page:
        page.goto(url)
        assert "Ship “b”" in fitted(page) and "other" not in fitted(page)
        page.get_by_role("searchbox").fill("half typ")
        shop.choose_many(5)
        page.get_by_text("3,605 decisions").wait_for()
        assert page.evaluate("document.activeElement.value") == "half typ"

        page.set_viewport_size({"width": 360, "height": 640})
        page.get_by_role("link", name="shop", exact=True).click()
        page.get_by_text("Method and fine print").click()
        place = page.evaluate("scrollTo(0, 900), scrollY")
        shop.choose_many(5)
        page.locator("dd b", has_text="3,610").wait_for()
        assert page.get_by_text("Notes on the verdict").is_visible()
        assert page.evaluate("scrollY") == place > 500


def test_a_page_says_when_the_dashboard_has_gone(browser, sqlite_db):
    with closing(browser.new_page()) as page:
        with dashboard("--db", sqlite_db, "--refresh", "1") as url:
            page.goto(url)
            assert not page.get_by_role("alert").is_visible()
        page.get_by_role("alert").wait_for()
        assert "no experiments here yet" in page.inner_text("body")


def test_the_dashboard_is_local_and_creates_nothing(tmp_path):
    with dashboard("--allow-host", "Stats.Example.test") as url:
        port = urlsplit(url).port
        assert urlsplit(url).hostname == "127.0.0.1"
        for host in ("localhost", f"127.0.0.1:{port}", f"[::1]:{port}", "stats.example.test:80"):
            assert status(url, host) == 200
        for host in ("other.test", "localhost.other.test", "other.test@localhost", "[", ""):
            assert status(url, host) == 400
        assert status(url, "localhost", "POST") == 405
        assert "another --host" in liveband("dashboard", "--port", port, check=False).stderr
    assert not list(tmp_path.iterdir())


def test_viewing_leaves_the_ledger_as_it_was(run, sqlite_db):
    def ledger():
        with closing(sqlite3.connect(sqlite_db)) as connection:
            return [line for line in connection.iterdump() if "liveband_summaries" not in line]

    run(["a", "b"], coin)
    before, client = ledger(), create_app(sqlite_db).test_client()
    assert client.get("/experiment?name=shop").status_code == 200
    for query in ("", "?name=other", "?name=%00", "?name=" + "x" * 999):
        missing = client.get(f"/experiment{query}")
        assert missing.status_code == 404 and "test.db" not in missing.text
    assert ledger() == before


def test_a_database_that_is_down_gives_a_page_without_its_password():
    url = f"postgresql://shop:hunter2@127.0.0.1:{free_port()}/shop"
    response = create_app(url).test_client().get("/")
    assert response.status_code == 503
    assert "Cannot use" in response.text and not re.search("hunter2|127.0", response.text)
