"""Run the HTTP service on a loopback port, and call it."""

import http.client
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import uvicorn

from liveband.inputs.hosts import listen
from liveband.web import create_app


class Answer(NamedTuple):
    status: int
    body: Any
    headers: http.client.HTTPMessage

    @property
    def error(self):
        return self.status, self.body.get("code")


class Client:
    def __init__(self, url, headers=None):
        self.url, self.headers = url.rstrip("/"), headers or {}

    def with_key(self, key):
        return Client(self.url, {"Authorization": f"Bearer {key}"})

    def send(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as link:
            link.request(method, path, body, self.headers | (headers or {}))
            answer = link.getresponse()
            text = answer.read().decode()
        is_json = text and answer.headers["Content-Type"] == "application/json"
        return Answer(answer.status, json.loads(text) if is_json else text, answer.headers)

    def get(self, path, headers=None):
        return self.send("GET", path, None, headers)

    def post(self, path, body, headers=None):
        text = body if isinstance(body, bytes) else json.dumps(body)
        return self.send("POST", path, text, {"Content-Type": "application/json"} | (headers or {}))

    def call(self, action, name="shop", once=None, **body):
        headers = {} if once is None else {"Idempotency-Key": once}
        return self.post(f"/v1/experiments/{quote(name, safe='')}/{action}", body, headers)


@contextmanager
def hosted(app):
    """On a real uvicorn in this process, which starts a hundred times as fast as the command."""
    listener, url = listen("127.0.0.1", 0)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        yield Client(url)
    finally:
        server.should_exit = True
        thread.join()
        listener.close()


def serving(db, **options):
    return hosted(create_app(db, **options))


@contextmanager
def command(*options):
    """The process of `liveband serve`, and a client."""
    line = [sys.executable, "-m", "liveband", "serve", "--port", "0", *map(str, options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, **pipes, start_new_session=True) as process:
        try:
            announced = process.stdout.readline()
            assert announced, process.stderr.read()
            yield process, Client(announced.split()[1])
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def totals(experiment):
    """Its decisions, and the sum of its rewards."""
    stats = experiment.stats()
    return sum(row.decisions for row in stats), sum(row.total for row in stats)


def site(markup):
    """An application that answers every path with the page that `markup()` gives."""

    async def app(scope, receive, send):
        if scope["type"] == "http":
            headers = [(b"content-type", b"text/html")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": markup().encode()})

    return app
