"""Keys, and the defaults that keep a new server safe."""

import json
import os
import socket
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from service import hosted, serving, totals
from support import Clock

from liveband import Experiment, InvalidInput, operations
from liveband.cli import main
from liveband.web import create_app
from liveband.web.rates import RateLimit
from liveband.web.refusals import Refusal

CHOOSE = "/v1/experiments/shop/choose"


@pytest.fixture
def shop(sqlite_db):
    return Experiment("shop", ["blue", "green"], db=sqlite_db, rewards="number")


def key_command(db, *arguments):
    return CliRunner().invoke(main, ["key", *arguments, "--db", db])


def test_what_each_key_may_do_until_it_is_revoked(db):
    shop = Experiment("shop", ["blue", "green"], db=db, rewards="number")
    with serving(db) as anyone:
        assert anyone.call("choose", unit="ann").status == 200
        page = key_command(db, "create", "page", "--kind", "client").stdout.strip()
        assert anyone.call("choose").error == (401, "unauthorized")
        assert anyone.with_key(page[:-1]).call("choose").status == 401
        assert [anyone.get(path).status for path in ("/healthz", "/openapi.json")] == [200, 200]

        client = anyone.with_key(page)
        server = anyone.with_key(operations.create_key("app", "server", db=db))
        id = anyone.post(CHOOSE, {"unit": "ann"}, {"X-API-Key": page}).body["id"]
        assert server.call("record", reward=79.9, unit="ann").status == 200
        conflict = client.call("record", reward=1, decision=id)
        assert conflict.status == 409 and "79.9" not in conflict.body["message"]
        assert client.call("record", reward=0.1, decision=id, key="order").status == 200
        for refused in (
            client.call("record", reward=1, unit="ann", key="a"),
            client.call("record", reward=1, decision=id, replace=True),
            client.call("record_many", rewards=[1], units=["ann"], keys=["a"]),
            *map(client.get, ["/v1/experiments", "/metrics", "/v1/experiments/shop/stats"]),
            client.get("/v1/experiments/shop/verdict"),
            client.call("assignment", unit="ann"),
            client.call("link", old="ann", new="bob"),
        ):
            assert refused.error == (403, "forbidden")
        assert client.call("choose_many", n=101).error == (413, "too_large")
        assert totals(shop) == (1, pytest.approx(80))

        assert key_command(db, "revoke", "page").exit_code == 0
        assert [http.call("choose").status for http in (client, server)] == [401, 200]
        operations.revoke_key("app", db=db)
    with serving(db) as restarted:
        assert restarted.call("choose").status == 401


def test_keys_are_stored_hashed_and_go_with_a_copy(shop, sqlite_db, postgres_db):
    secret = json.loads(
        key_command(sqlite_db, "create", "app", "--kind", "server", "--json").stdout
    )
    listed = key_command(sqlite_db, "list")
    assert "app" in listed.stdout and "server" in listed.stdout
    random_part = secret["key"].rpartition("_")[2]
    assert random_part not in listed.stdout
    assert "Revoke it" in key_command(sqlite_db, "create", "app", "--kind", "client").stderr
    assert "Did you mean 'app'" in key_command(sqlite_db, "revoke", "apps").stderr
    operations.copy(postgres_db, db=sqlite_db)
    operations.backup("backup.db", db=sqlite_db)
    assert random_part.encode() not in Path("backup.db").read_bytes()
    with serving(postgres_db) as http:
        assert [c.call("choose").status for c in (http, http.with_key(secret["key"]))] == [401, 200]


def test_without_a_key_only_this_machine_is_answered(shop, sqlite_db):
    app = create_app(sqlite_db)

    async def from_the_address_in_a_header(scope, receive, send):
        peer = dict(scope.get("headers", ())).get(b"peer", b"127.0.0.1").decode()
        await app(scope | {"client": (peer, 1)}, receive, send)

    with hosted(from_the_address_in_a_header) as http:
        for headers, status in [
            ({"Peer": "::1"}, 200),
            ({"Peer": "::ffff:127.0.0.1"}, 200),
            ({"Peer": "192.0.2.1"}, 401),
            ({"Peer": "2001:db8::1"}, 401),
            ({"X-Forwarded-For": "192.0.2.1"}, 401),
            ({"Forwarded": "for=192.0.2.1"}, 401),
        ]:
            assert http.post(CHOOSE, {}, headers).status == status


def test_other_sites_are_kept_out(shop, sqlite_db):
    allowed = {"allowed_hosts": ["ab.example"], "allowed_origins": ["https://Shop.example:443/"]}
    with serving(sqlite_db, **allowed) as http:
        for host in ("other.example", "localhost.example", "localhost@other.example", ""):
            assert http.post(CHOOSE, {}, {"Host": host}).error == (400, "host_not_allowed")
        for origin in ("https://other.example", "http://shop.example", "null"):
            for method in ("POST", "OPTIONS"):
                headers = {"Origin": origin, "Content-Type": "application/json"}
                refused = http.send(method, CHOOSE, "{}", headers)
                assert refused.error == (403, "origin_not_allowed")
                assert "Access-Control-Allow-Origin" not in refused.headers
        for kind in (
            "text/plain",
            "application/x-www-form-urlencoded",
            "text/plain;application/json",
        ):
            assert http.post(CHOOSE, {}, {"Content-Type": kind}).error == (415, "not_json")
        assert http.send("POST", CHOOSE).status == 415
        assert http.get(CHOOSE).error == (405, "method_not_allowed")
        assert totals(shop) == (0, 0)

        ours = {"Origin": "https://shop.example", "Host": "ab.example:8000"}
        assert http.send("OPTIONS", CHOOSE, None, ours).status == 204
        for body, status in [({}, 200), ({"unit": ""}, 400)]:
            answer = http.post(CHOOSE, body, ours)
            assert answer.status == status
            assert answer.headers["Access-Control-Allow-Origin"] == ours["Origin"]


@pytest.mark.parametrize(
    "origin", ["*", "shop.example", "https://*.example", "https://a.example/b"]
)
def test_an_origin_must_be_named_in_full(sqlite_db, origin):
    with pytest.raises(InvalidInput, match="not an origin"):
        create_app(sqlite_db, allowed_origins=[origin])


def test_bad_bodies_write_nothing(shop, sqlite_db):
    with serving(sqlite_db) as http:
        for body in (b"{", b'{"unit": "\xff"}', b'{"unit": "\\ud800"}', b'{"unit": NaN}'):
            assert http.post(CHOOSE, body).error == (400, "invalid_json")
        for body in ([], {"user": "a"}, {"unit": 1.5}, {"unit": "null"}, {"context": {"a": []}}):
            assert http.post(CHOOSE, body).error == (400, "invalid_input")
        assert http.post(f"{CHOOSE}?unit=ann", {}).error == (400, "invalid_input")
        deep = b'{"context": {"a": ' + b"[" * 100_000
        assert http.post("/ofrep/v1/evaluate/flags/shop", deep).status == 400
        assert http.post(CHOOSE, b" " * 1_000_000 + b"{}").error == (413, "too_large")
        chunked = iter([b" " * 600_000] * 2)
        assert (
            http.send("POST", CHOOSE, chunked, {"Content-Type": "application/json"}).status == 413
        )
    assert totals(shop) == (0, 0)


def test_a_caller_that_is_too_fast_gets_429_and_slows_nobody_else(shop, sqlite_db):
    page, app = (operations.create_key(k, k, db=sqlite_db) for k in ("client", "server"))
    with serving(sqlite_db, client_rate=1) as http:
        client = http.with_key(page)
        assert client.call("choose_many", n=100).status == 200
        refused = client.call("choose")
        assert refused.error == (429, "rate_limited")
        assert 50 < int(refused.headers["Retry-After"]) <= 100
        assert client.post(CHOOSE, {}, {"X-Forwarded-For": "192.0.2.1"}).status == 200
        assert http.with_key(app).call("choose").status == 200
        assert {http.with_key("wrong").call("choose").status for _ in range(10)} == {401, 429}
    assert totals(shop)[0] == 102


@given(st.integers(1, 20), st.lists(st.floats(0, 0.5), max_size=200))
def test_a_rate_holds_over_any_calls(rate, pauses):
    clock, admitted = Clock(0.0), 0
    limit = RateLimit(rate, clock)
    for pause in pauses:
        clock.advance(pause)
        try:
            limit.admit("ann")
            admitted += 1
        except Refusal:
            assert admitted >= rate and pause < 1 / rate + 1e-9
        assert admitted <= rate * (clock.now + 1) + 1 + 1e-6


def test_errors_show_no_path_password_or_traceback(shop, sqlite_db, tmp_path, caplog):
    Experiment("secret-plan", ["a", "b"], db=sqlite_db)
    with serving(sqlite_db) as http:
        answers = [
            http.call("choose", "secret-pla"),
            http.call("record", reward=1, decision="d" + "0" * 28),
            http.get("/v1/experiments/secret-pla/stats"),
        ]
        assert [answer.status for answer in answers] == [404] * 3
        assert http.call("choose").status == 200
        os.remove(sqlite_db)
        answers.append(http.call("choose"))
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        with serving(f"postgresql://app:hunter2@127.0.0.1:{refusing.getsockname()[1]}/x") as http:
            answers += [http.call("choose"), http.get("/healthz")]
    assert [answer.error for answer in answers[3:]] == [(503, "store_unavailable")] * 3
    for private in (str(tmp_path), "hunter2", "127.0.0.1", "secret-plan", "Traceback"):
        assert private not in str([answer.body for answer in answers])
    assert sqlite_db in caplog.text and "hunter2" not in caplog.text
