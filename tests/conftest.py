import gc
import os
import random
import shutil
import signal
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from support import ROOT, Clock, PostgresServer, need, postgres_binaries

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A run in the background ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, to use the time in which tests wait for time-outs."""
    return (yield) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import lives to the end, so the garbage collector need never search it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test can touch a developer's own liveband.db."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LIVEBAND_DB", raising=False)


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    """Experiments without a seed draw the same arms in every run, so that no test fails by luck.

    Forked workers keep the system's randomness, or they would all draw alike.
    """
    from liveband.serving import handle

    stream, own = random.Random(0), os.getpid()

    def urandom(size):
        return stream.randbytes(size) if os.getpid() == own else os.urandom(size)

    monkeypatch.setattr(handle, "os", SimpleNamespace(urandom=urandom, getpid=os.getpid))


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    need(folder.is_dir(), "The folder of real data sets")
    return folder


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer(need(postgres_binaries(), "PostgreSQL")) as server:
        yield server


@pytest.fixture
def sqlite_db(tmp_path):
    return str(tmp_path / "test.db")


@pytest.fixture
def postgres_db(postgres_server):
    yield (url := postgres_server.new_database())
    postgres_server.drop_database(url)


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    """An empty database of each kind."""
    return request.getfixturevalue(f"{request.param}_db")


OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    # For one module only: while Playwright runs, its event loop would break asyncio.run.
    chromium = need(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield launched
        launched.close()


@pytest.fixture
def rows_read(monkeypatch):
    """The number of rows that each catching up has read."""
    from liveband.serving.verdict_sums import CatchUp

    counts, apply = [], CatchUp.apply

    def counting(self, *arguments):
        before, sums = self.rows_read, apply(self, *arguments)
        counts.append(self.rows_read - before)
        return sums

    monkeypatch.setattr(CatchUp, "apply", counting)
    return counts


@pytest.fixture
def clock():
    return Clock()
