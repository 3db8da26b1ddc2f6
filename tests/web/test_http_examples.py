"""The examples for curl, Node, a page, Django and FastAPI, as a user runs them."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import urllib.request
from http.cookiejar import CookieJar

from service import hosted, serving, site, totals
from support import ROOT, need

from liveband import Experiment, operations
from liveband.inputs.hosts import listen

EXAMPLES = ROOT / "examples"
USUAL = "http://localhost:8000"


def test_the_curl_calls_of_the_guide():
    need(shutil.which("curl"), "curl")
    checkout = Experiment("checkout", ["blue", "green"])
    blocks = re.findall(
        r"```bash\n(curl.*?)```", (ROOT / "docs" / "http.md").read_text(), re.DOTALL
    )
    with serving(None) as http:
        script = 'curl() { command curl --fail --silent --noproxy "*" "$@"; }\n' + "".join(blocks)
        subprocess.run(["bash", "-ec", script.replace(USUAL, http.url)], check=True, timeout=120)
    assert totals(checkout) == (4, 2)


def test_node():
    checkout = Experiment("checkout", ["blue", "green"])
    line = [need(shutil.which("node"), "Node"), EXAMPLES / "http" / "checkout.mjs"]
    with serving(None) as http:
        env = {"LIVEBAND_URL": http.url, "LIVEBAND_KEY": operations.create_key("app", "server")}
        said = subprocess.check_output(line, env=os.environ | env, text=True, timeout=120)
    assert said.split() == [checkout.choose("ann").arm, "recorded"]
    assert totals(checkout) == (1, 1)


def test_the_page(browser):
    checkout = Experiment("checkout", ["green", "red"])
    markup = (EXAMPLES / "http" / "page.html").read_text()
    markup = markup.replace("lb_client_...", operations.create_key("page", "client"))
    with (
        hosted(site(lambda: markup.replace(USUAL, http.url))) as pages,
        serving(None, allowed_origins=[pages.url]) as http,
        browser.new_context() as profile,
    ):
        page = profile.new_page()
        for status in ("recorded", "duplicate"):
            page.goto(pages.url)
            page.click("button")
            page.get_by_text(status, exact=True).wait_for()
        unit, colour = page.evaluate(
            "[localStorage.visitor, document.querySelector('button').style.color]"
        )
    assert colour == checkout.choose(unit).arm
    assert totals(checkout) == (1, 1)


def check_a_visit(url):
    cookies = urllib.request.HTTPCookieProcessor(CookieJar())
    visitor = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
    first, second = (json.load(visitor.open(f"{url}/", timeout=60)) for _ in range(2))
    assert first == second
    assert json.load(visitor.open(f"{url}/buy", b"", 60)) == {"status": "recorded"}
    button = Experiment("buy-button")
    assert totals(button) == (1, 1) and button.stats().of(first["button"]).total == 1


def test_fastapi_with_the_service_mounted():
    with hosted(runpy.run_path(str(EXAMPLES / "fastapi_shop.py"))["app"]) as http:
        check_a_visit(http.url)
        path = "/liveband/v1/experiments/buy-button/choose"
        assert http.post(path, {}).status == 401
        assert http.with_key(operations.create_key("app", "client")).post(path, {}).status == 200
        assert http.get("/liveband/openapi.json").body["servers"] == [{"url": "/liveband"}]


def test_django():
    listener, url = listen("127.0.0.1", 0)
    line = [sys.executable, "-m", "gunicorn", "--bind", f"fd://{listener.fileno()}", "--preload"]
    line += ["--pythonpath", EXAMPLES, "django_shop:app"]
    with listener, subprocess.Popen(line, pass_fds=[listener.fileno()]) as server:
        try:
            check_a_visit(url.rstrip("/"))
        finally:
            server.terminate()
