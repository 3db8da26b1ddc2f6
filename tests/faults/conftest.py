import pytest
from faults.servers import pooler
from support import PostgresServer, need, postgres_binaries


@pytest.fixture(scope="session")
def own_server():
    """For tests that stop it."""
    with PostgresServer(need(postgres_binaries(), "PostgreSQL")) as server:
        yield server


@pytest.fixture
def pooled_db(postgres_server, postgres_db):
    with pooler(postgres_server, postgres_db) as (db, _):
        yield db
