"""Durable ways to run a bandit, each written as its own docs suggest.

A contender is built from a place and returns a function that does one choose and its record.
"""

import random

RATES = {"a": 0.25, "b": 0.75, "c": 0.5}


def converts(arm):
    return int(random.random() < RATES[arm])


def liveband(place, **settings):
    from liveband import Experiment

    experiment = Experiment("bench", list(RATES), db=place, **settings)

    def pair():
        decision = experiment.choose()
        decision.record(converts(decision.arm))

    return pair


def orm(place):
    choose, record = orm_calls(place)
    return lambda: record(choose())


def orm_calls(place):
    """Thompson sampling on a table of arms: a session and an atomic update for each call."""
    import sqlalchemy as sa
    from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

    class Base(DeclarativeBase):
        pass

    class Arm(Base):
        __tablename__ = "arms"
        name: Mapped[str] = mapped_column(primary_key=True)
        pulls: Mapped[int] = mapped_column(default=0)
        wins: Mapped[int] = mapped_column(default=0)

    if "://" in place:
        engine = sa.create_engine(place)
    else:
        engine = sa.create_engine(f"sqlite:///{place}", connect_args={"timeout": 60})

        @sa.event.listens_for(engine, "connect")
        def same_durability(connection, _):
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")

    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        if not session.scalars(sa.select(Arm)).all():
            session.add_all(Arm(name=name) for name in RATES)

    def choose():
        with Session(engine) as session, session.begin():
            arms = session.scalars(sa.select(Arm)).all()
            name = max(
                arms, key=lambda a: random.betavariate(1 + a.wins, 1 + a.pulls - a.wins)
            ).name
            session.execute(sa.update(Arm).where(Arm.name == name).values(pulls=Arm.pulls + 1))
        return name

    def record(name):
        with Session(engine) as session, session.begin():
            won = converts(name)
            session.execute(sa.update(Arm).where(Arm.name == name).values(wins=Arm.wins + won))

    return choose, record


def river_sampler():
    from river import bandit, proba

    return bandit.ThompsonSampling(reward_obj=proba.Beta())


def river_in_diskcache(place):
    import diskcache

    cache, arms = diskcache.Cache(place, timeout=60), list(RATES)
    cache.add("policy", river_sampler())

    def pair():
        with cache.transact():
            policy = cache["policy"]
            arm = policy.pull(arms)
            cache["policy"] = policy
        with cache.transact():
            policy = cache["policy"]
            policy.update(arm, converts(arm))
            cache["policy"] = policy

    return pair


def _optuna(storage):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Its cheapest sampler, which favours it.
    sampler = optuna.samplers.RandomSampler()
    study = optuna.create_study(
        storage=storage, study_name="bench", sampler=sampler, load_if_exists=True
    )

    def pair():
        trial = study.ask()
        study.tell(trial, converts(trial.suggest_categorical("arm", list(RATES))))

    return pair


def optuna_journal(place):
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    return _optuna(JournalStorage(JournalFileBackend(place)))


def optuna_sqlite(place):
    from optuna.storages import RDBStorage

    return _optuna(RDBStorage(f"sqlite:///{place}", {"connect_args": {"timeout": 60}}))


DURABLE = {
    "SQLAlchemy ORM": orm,
    "river in diskcache": river_in_diskcache,
    "Optuna, journal file": optuna_journal,
    "Optuna, SQLite": optuna_sqlite,
}
