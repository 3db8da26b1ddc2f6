"""Servers, roles, drivers and addresses that differ from the defaults."""

from urllib.parse import quote

import psycopg
import pytest
import sqlalchemy as sa
from faults.remote import decisions, elsewhere, refused
from faults.servers import until
from operations.ledgers import sql
from support import free_port

from liveband import (
    Experiment,
    IncompatibleDatabase,
    InvalidInput,
    LivebandError,
    MissingExtra,
)
from liveband.experiment import ledger_of
from liveband.operations import backup, copy, forget, verify
from liveband.store import urls

ARMS = ["a", "b"]


def name_of(db):
    return db.rpartition("/")[2]


def as_role(db, *grants):
    role = f"role_{name_of(db)}"
    sql(db, f"CREATE ROLE {role} LOGIN")
    for grant in grants:
        sql(db, f"GRANT {grant} IN SCHEMA public TO {role}")
    return db.replace("liveband@", f"{role}@")


def assert_permanent(said, call):
    with pytest.raises(LivebandError, match=said) as caught:
        call()
    assert "safe to retry" not in str(caught.value)


def test_a_sequence_that_caches_ids(postgres_db):
    Experiment("x", ARMS, db=postgres_db, policy="fixed")
    busy, quiet = (Experiment("x", db=postgres_db, timeout=seconds) for seconds in (10, 11))
    sql(postgres_db, "ALTER SEQUENCE liveband_ids CACHE 20")
    for _ in range(5):
        quiet.choose()
        busy.choose_many(300)
        busy.stats()
    assert decisions(busy) == 1505
    with refused("ALTER SEQUENCE liveband_ids CACHE 1", IncompatibleDatabase):
        Experiment("x", db=postgres_db, fallback="a")
    sql(postgres_db, "ALTER SEQUENCE liveband_ids CACHE 1")
    assert verify(postgres_db).faults == ()


def test_a_server_that_rounds_floats(postgres_db, pooled_db):
    sql(postgres_db, f"ALTER DATABASE {name_of(postgres_db)} SET extra_float_digits = -5")
    sql(
        postgres_db,
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()",
    )
    engine, value = sa.create_engine(postgres_db), 1.1 * 3
    for number, db in enumerate([postgres_db, pooled_db, engine]):
        experiment = Experiment(f"x{number}", ARMS, db=db, rewards="number")
        decision = experiment.choose()
        assert [decision.record(value).status for _ in range(2)] == ["recorded", "duplicate"]
    backup("out.db", db=postgres_db)
    assert sql("out.db", "SELECT value FROM liveband_rewards") == [(value,)] * 3
    engine.dispose()


def test_an_encoding_that_lacks_characters(postgres_server):
    db = postgres_server.new_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with refused("encoding LATIN1.*UTF8", IncompatibleDatabase):
        Experiment("x", ARMS, db=db)
    assert sql(db, "SELECT to_regclass('liveband_experiments')") == [(None,)]


def test_tables_that_are_already_in_such_an_encoding(postgres_server, monkeypatch):
    db = postgres_server.new_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with monkeypatch.context() as patch:
        patch.setattr("liveband.store.postgres.database._ENCODINGS_FOR_ALL_TEXT", ["LATIN1"])
        Experiment("x", ARMS, db=db)
    engine = sa.create_engine(db)
    for experiment in (Experiment("x", db=db), Experiment("x", db=engine)):
        with refused("LATIN1", InvalidInput):
            experiment.choose("张三")
        with refused("LATIN1", InvalidInput):
            experiment.choose_many(units=["ann", "张三"])
        assert experiment.choose("Zoë").id
    assert copy("out.db", db=db).decisions == 1
    engine.dispose()


def test_a_host_that_prefers_other_rows_and_cursors(postgres_db):
    engine = sa.create_engine(postgres_db, connect_args={"cursor_factory": psycopg.ClientCursor})
    with engine.connect() as connection:
        connection.connection.dbapi_connection.row_factory = psycopg.rows.dict_row
    Experiment("x", ARMS, db=postgres_db)
    assert Experiment("x", db=engine).choose("ann").record(1).status == "recorded"
    engine.dispose()


def test_drivers_that_cannot_be_bounded_are_refused(postgres_db, monkeypatch):
    engine = sa.create_engine(postgres_db)
    monkeypatch.setattr(engine.dialect, "driver", "psycopg2")
    with refused("psycopg2. Pass db=engine.url", InvalidInput):
        Experiment("x", ARMS, db=engine, fallback="a")
    assert Experiment("x", ARMS, db=postgres_db.replace("://", "+psycopg2://")).choose().id
    monkeypatch.setattr(psycopg, "__version__", "3.2.10")
    with refused("needs psycopg 3.2.11", MissingExtra):
        Experiment("x", db=postgres_db, fallback="a")


def test_forget_by_a_role_that_does_not_own_the_tables(postgres_db):
    Experiment("x", ARMS, db=postgres_db).choose_many(units=[f"p{i}@x.org" for i in range(50)])
    sql(postgres_db, "ANALYZE")
    app = as_role(postgres_db, "ALL ON ALL TABLES", "ALL ON ALL SEQUENCES")
    if sql(postgres_db, "SHOW server_version_num")[0][0] >= "17":
        sql(postgres_db, f"REVOKE MAINTAIN ON liveband_decisions FROM role_{name_of(postgres_db)}")
    sampled = "SELECT count(*) FROM pg_stats WHERE histogram_bounds::text LIKE '%p7@x.org%'"
    quiet = f"{app}?options=-c client_min_messages=error"
    assert_permanent("pg_stats.*owner", lambda: forget("x", "p7@x.org", db=quiet))
    assert sql(postgres_db, sampled) == [(1,)]
    forget("x", "p7@x.org", db=postgres_db)
    assert sql(postgres_db, sampled) == [(0,)]


def test_an_engine_that_translates_schemas(postgres_db):
    engine = sa.create_engine(postgres_db)
    with refused("search_path%3Dshop", InvalidInput):
        Experiment("x", ARMS, db=engine.execution_options(schema_translate_map={None: "shop"}))
    assert sql(postgres_db, "SELECT to_regclass('liveband_experiments')") == [(None,)]
    others = engine.execution_options(schema_translate_map={"tenant": "shop"})
    assert Experiment("x", ARMS, db=others).choose().id
    engine.dispose()


def test_two_schemas_share_nothing(postgres_db):
    first, second = (f"{postgres_db}?options=-csearch_path%3D{name}" for name in ("t1", "t2"))
    assert_permanent("search_path", lambda: Experiment("x", ARMS, db=first))
    for name in ("t1", "t2"):
        sql(postgres_db, f"CREATE SCHEMA {name}")
    one = Experiment("x", ARMS, db=first)
    assert copy(second, db=first).experiments == ("x",)
    two, rival = (Experiment("x", db=db, timeout=0.5) for db in (second, first))
    with ledger_of(one).database.write(ledger_of(one).id):
        one.choose()
        assert len(two.choose_many(600)) == decisions(two) == 600
        with refused("lock timeout"):
            rival.choose_many(600)
        # The open transaction in the other schema has not kept these rows from being final.
        marks = "SELECT decision_mark = (SELECT max(id) FROM liveband_decisions)"
        assert sql(second, f"{marks} FROM liveband_summaries") == [(True,)]


@pytest.mark.parametrize(
    ("said", "old", "new"),
    [
        ('option "pgbouncer"', "/postgres", "/postgres?pgbouncer=true"),
        ("sslmode", "/postgres", "/postgres?sslmode=yes"),
        ("connect_timeout", "/postgres", "/postgres?connect_timeout=soon"),
        ("SSL was required", "/postgres", "/postgres?sslmode=require"),
        ('"speed"', "/postgres", "/postgres?options=-cspeed%3D1"),
        ('database "missing" does not exist', "/postgres", "/missing"),
        ('role "nobody" does not exist', "liveband@", "nobody@"),
    ],
)
def test_a_wrong_url_is_not_called_safe_to_retry(postgres_server, said, old, new):
    db = "postgresql:" + postgres_server.url("postgres").partition(":")[2].replace(old, new)
    assert_permanent(said, lambda: Experiment("x", db=db))


def test_a_wrong_password(own_server):
    db = own_server.new_database()
    Experiment("x", ARMS, db=db)
    sql(db, "CREATE ROLE guarded SUPERUSER LOGIN PASSWORD 'sesame'")
    rules = own_server.folder / "data" / "pg_hba.conf"
    rules.write_text(f"host all guarded 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    sql(db, "SELECT pg_reload_conf()")
    wrong, missing, right = (
        db.replace("liveband@", f"guarded{password}@") for password in (":barley", "", ":sesame")
    )
    until(lambda: elsewhere(lambda: Experiment("x", db=wrong, fallback="b").choose().id) is None)
    assert_permanent("password authentication failed", lambda: Experiment("x", db=wrong))
    assert_permanent("no password supplied", lambda: Experiment("x", db=missing))
    assert Experiment("x", db=right).choose().id


def test_a_missing_grant(postgres_db):
    app = as_role(postgres_db)
    assert_permanent("permission denied.*db upgrade", lambda: Experiment("x", ARMS, db=app))
    Experiment("x", ARMS, db=postgres_db)
    role = f"IN SCHEMA public TO role_{name_of(postgres_db)}"
    sql(postgres_db, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES {role}")
    sql(postgres_db, f"GRANT USAGE ON ALL SEQUENCES {role}")
    experiment = Experiment("x", db=app)
    assert_permanent("sequence liveband_ids.*USAGE and SELECT", experiment.choose)
    sql(postgres_db, f"GRANT SELECT ON ALL SEQUENCES {role}")
    assert experiment.choose().id


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://liveband@127.0.0.1:{closed},127.0.0.1:{port}/{name}",
        "postgres://liveband:p%2Cw@[::1]:{closed},localhost:{port}/{name}?target_session_attrs=any",
        "postgresql://liveband@{escaped}:{port}/{name}",
        "postgresql://{escaped}:{port}?dbname={name}&user=liveband",
        "postgresql://liveband@127.0.0.1:{closed},{escaped}:{port}/{name}",
        "postgresql://liveband@{escaped}/{name}?port={port}",
        "postgresql://liveband@:{port}/{name}?host={folder}",
        "postgresql:///{name}?host={folder}&port={port}&user=liveband",
        "postgresql://liveband@/{name}?host=127.0.0.1,127.0.0.1&port={closed},{port}",
        "postgresql://liveband@/{name}?host=127.0.0.1,127.0.0.1&port={port}",
    ],
)
def test_the_addresses_that_libpq_takes(postgres_server, postgres_db, form):
    folder, name = str(postgres_server.folder), postgres_db.rpartition("/")[2]
    ports = {"port": postgres_server.port, "closed": free_port()}
    db = form.format(**ports, name=name, folder=folder, escaped=quote(folder, safe=""))
    psycopg.connect(db).close()
    with refused("no liveband database|There is no", InvalidInput):
        backup("out.db", db=db)


@pytest.mark.parametrize("db", ["host=db dbname=shop", "postgresql://app:hunter2,x/shop"])
def test_other_addresses_are_not_taken_for_files_or_hosts(db):
    with pytest.raises(InvalidInput, match="Give a file path") as caught:
        urls.parse(db)
    assert "hunter2" not in str(caught.value)
