import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from operations.ledgers import shop, sql

from liveband import Experiment, StoreUnavailable
from liveband.operations import delete, forget, upgrade, verify
from liveband.store import migrate, schema, urls


def described(db):
    engine = sa.create_engine(urls.parse(db), poolclass=sa.NullPool)
    inspector, tables = sa.inspect(engine), {}
    for name in set(inspector.get_table_names()) - {schema.VERSION_TABLE}:
        columns = [
            {**column, "type": str(column["type"])} for column in inspector.get_columns(name)
        ]
        indexes = [
            {**index, "dialect_options": {k: str(v) for k, v in index["dialect_options"].items()}}
            for index in inspector.get_indexes(name)
        ]
        tables[name] = (columns, indexes, inspector.get_pk_constraint(name))
    if "://" in db:
        return tables, sorted(inspector.get_sequence_names())
    ours = f"SELECT name, sql FROM sqlite_master WHERE tbl_name <> '{schema.VERSION_TABLE}'"
    marks = ("WITHOUT ROWID", "AUTOINCREMENT")
    return tables, {name: [mark in (text or "") for mark in marks] for name, text in sql(db, ours)}


def test_the_migrations_build_todays_schema(db, request, monkeypatch):
    assert ScriptDirectory(str(migrate.folder())).get_heads() == [schema.REVISION]
    with monkeypatch.context() as from_the_first_format:
        from_the_first_format.setattr(migrate, "creator", migrate.upgrader)
        upgrade(db)
    engine = sa.create_engine(urls.parse(db), poolclass=sa.NullPool)
    with engine.connect() as connection:
        options = {"version_table": schema.VERSION_TABLE, "compare_server_default": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []
    # Alembic overlooks keys, partial indexes and the order of columns.
    other = request.getfixturevalue("postgres_server").new_database() if "://" in db else "other.db"
    upgrade(other)
    assert described(db) == described(other)


def test_a_host_applications_tables_are_undisturbed(db):
    for statement in (
        "CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)",
        "INSERT INTO alembic_version VALUES ('ae1027a6acf')",
        "CREATE TABLE decisions (id INTEGER PRIMARY KEY, unit TEXT)",
        "INSERT INTO decisions VALUES (7, 'visitor-1')",
    ):
        sql(db, statement)
    before = described(db)[0]
    shop(db, count=10)
    forget("shop", "visitor-1", db=db)
    delete("shop", db=db)
    assert verify(db, repair=True).ok
    assert {n: t for n, t in described(db)[0].items() if not n.startswith("liveband_")} == before
    assert sql(db, "SELECT * FROM alembic_version") == [("ae1027a6acf",)]
    assert sql(db, "SELECT * FROM decisions") == [(7, "visitor-1")]


def test_a_migration_that_fails_leaves_nothing(db):
    sql(db, "CREATE TABLE liveband_summaries (other INTEGER)")
    with pytest.raises(StoreUnavailable, match="already exists"):
        upgrade(db)
    assert list(described(db)[0]) == ["liveband_summaries"]
    sql(db, "DROP TABLE liveband_summaries")
    assert Experiment("x", ["a"], db=db).choose().id
