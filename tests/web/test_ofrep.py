"""OpenFeature's remote protocol, by hand and through the published providers."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import FlagNotFoundError, TargetingKeyMissingError
from service import hosted, serving, site, totals
from support import need

from liveband import Experiment, operations
from liveband.experiment import ledger_of

HERE = Path(__file__).parent
FLAGS = "/ofrep/v1/evaluate/flags"


@pytest.fixture
def shop(sqlite_db):
    return Experiment("shop", ["blue", "green"], db=sqlite_db)


@pytest.fixture
def key(shop, sqlite_db):
    return operations.create_key("page", "client", db=sqlite_db)


@pytest.fixture
def node_modules():
    need((HERE / "node_modules").is_dir(), "What `npm install --prefix tests/web` installs")
    return HERE / "node_modules"


def test_a_bulk_evaluation_enrols_only_where_the_context_says(shop, sqlite_db):
    unseen = Experiment("unseen", ["a", "b"], db=sqlite_db)
    with serving(sqlite_db) as http:
        assert http.post(FLAGS, {"context": {"targetingKey": "ann"}}).body == {"flags": []}
        assert totals(shop)[0] == 0
        request = {"context": {"targetingKey": "ann", "experiments": ["shop", "gone", "shop"]}}
        answer = http.post(FLAGS, request)
        found, missing = answer.body["flags"]
        assert found["metadata"]["decision"] == shop.choose("ann").id
        assert (missing["key"], missing["errorCode"]) == ("gone", "FLAG_NOT_FOUND")
        assert (totals(shop)[0], totals(unseen)[0]) == (1, 0)

        cached = {"If-None-Match": answer.headers["ETag"]}
        assert http.post(FLAGS, request, cached)[:2] == (304, "")
        shop.rollout("green")
        flag = http.post(FLAGS, request, cached).body["flags"][0]
        assert (flag["value"], flag["reason"]) == ("green", "STATIC")

        for path, body, code in [
            (FLAGS, b"{", "PARSE_ERROR"),
            (FLAGS, {"context": {"experiments": ["shop"]}}, "TARGETING_KEY_MISSING"),
            (FLAGS, {"context": {"targetingKey": "a", "experiments": [1]}}, "INVALID_CONTEXT"),
            (f"{FLAGS}/shop", {"context": {"targetingKey": "undefined"}}, "TARGETING_KEY_MISSING"),
            (f"{FLAGS}/shop", {"context": {"targetingKey": ["a"]}}, "INVALID_CONTEXT"),
        ]:
            refused = http.post(path, body)
            assert (refused.status, refused.body["errorCode"]) == (400, code)
            assert refused.body["errorDetails"]


def test_the_python_provider(shop, sqlite_db, key):
    ann = EvaluationContext("ann", {"country": "DE", "address": {"city": "Bonn"}})
    with serving(sqlite_db) as http:
        provider = OFREPProvider(http.url, headers_factory=lambda: {"X-API-Key": key})
        provider.session.trust_env = False
        for _ in range(2):
            got = provider.resolve_string_details("shop", "", ann)
            own = shop.choose("ann")
            assert (got.value, got.reason, got.flag_metadata["decision"]) == (
                own.arm,
                "SPLIT",
                own.id,
            )
        for name, values, resolve in [
            ("new/menu", {"off": False, "on": True}, provider.resolve_boolean_details),
            ("rows", {10: 10, 20: 20}, provider.resolve_integer_details),
            ("price", {"9": 9.0, "9.5": 9.5}, provider.resolve_float_details),
            ("layout", {'{"n": 1}': {"n": 1}, "[]": []}, provider.resolve_object_details),
        ]:
            typed = Experiment(name, list(values), db=sqlite_db)
            assert resolve(name, None, ann).value == values[typed.choose("ann").arm]
        with pytest.raises(FlagNotFoundError):
            provider.resolve_string_details("gone", "", ann)
        with pytest.raises(TargetingKeyMissingError):
            provider.resolve_string_details("shop", "")
    assert [page.contexts for page in ledger_of(shop).pages()] == [[{"country": "DE"}]]


def test_the_node_provider(shop, sqlite_db, key, node_modules):
    with serving(sqlite_db) as http:
        line = [need(shutil.which("node"), "Node"), HERE / "node_provider.mjs", http.url, key]
        *visits, missing = json.loads(subprocess.check_output(line, timeout=120))
    assert totals(shop)[0] == 2
    for got, own in zip(visits, shop.choose_many(units=["ann", "bob", "ann"]), strict=True):
        assert (got["value"], got["flagMetadata"]["decision"]) == (own.arm, own.id)
    assert (missing["value"], missing["errorCode"]) == ("default", "FLAG_NOT_FOUND")


def test_the_browser_provider(shop, sqlite_db, key, node_modules, browser):
    unseen = Experiment("unseen", ["a", "b"], db=sqlite_db)
    bundle = [node_modules / ".bin" / "esbuild", "--bundle", HERE / "web_provider.mjs"]
    script = subprocess.check_output([*bundle, "--log-level=error"], text=True, timeout=120)
    with (
        hosted(site(lambda: "<!doctype html>")) as pages,
        serving(sqlite_db, allowed_origins=[pages.url]) as http,
    ):
        seen = []
        for _ in range(2):  # each in a profile of its own, so that no cache can answer
            with browser.new_context() as profile:
                page = profile.new_page()
                page.goto(pages.url)
                page.add_script_tag(content=script)
                seen.append(page.evaluate("given => visit(...given)", [http.url, key, "ann"]))
    assert (totals(shop)[0], totals(unseen)[0]) == (1, 0)
    own = shop.choose("ann")
    assert [(s["value"], s["flagMetadata"]["decision"]) for s in seen] == [(own.arm, own.id)] * 2
