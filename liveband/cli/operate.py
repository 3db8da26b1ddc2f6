"""Commands that look after the database, or take something out of it."""

from typing import TYPE_CHECKING

import click

from liveband.cli.common import (
    Command,
    command,
    db_option,
    json_option,
    name_argument,
    open_experiment,
    print_json,
    printable,
    progress,
    reason_option,
    say,
)

if TYPE_CHECKING:
    from liveband.operations import Copied, Verification


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _contents(result: "Copied | Verification") -> str:
    return (
        f"{_count(len(result.experiments), 'experiment')}, "
        f"{_count(result.decisions, 'decision')} and {_count(result.rewards, 'reward')}"
    )


def _show(result: object, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        say(sentence)


@click.group("db")
def database() -> None:
    """Upgrade, back up, verify or copy the database.

    \b
    liveband db backup monday.db
    """


@database.command(cls=Command)
@db_option
@json_option
def upgrade(db: str | None, as_json: bool) -> None:
    """Create liveband's tables, or bring them to this version's format.

    \b
    liveband db upgrade --db postgresql://app@db.internal/shop
    """
    from liveband import operations

    done = operations.upgrade(db)
    sentences = {
        None: f"Created liveband's tables in {done.database} (format {done.after}).",
        done.after: f"{done.database} is up to date (format {done.after}).",
    }
    upgraded = f"Upgraded {done.database} from format {done.before} to {done.after}."
    _show(done, sentences.get(done.before, upgraded), as_json)


@database.command(cls=Command)
@click.argument("file", type=click.Path())
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@db_option
@json_option
def backup(file: str, overwrite: bool, db: str | None, as_json: bool) -> None:
    """Write the database to one SQLite file, while services go on.

    \b
    liveband db backup monday.db
    """
    from liveband import operations

    with progress("Backing up") as advance:
        done = operations.backup(file, db=db, overwrite=overwrite, progress=advance)
    _show(done, f"Backed up {_contents(done)} to {done.target}.", as_json)


@database.command(cls=Command)
@click.argument("url")
@click.option("--live", is_flag=True, help="Go ahead even if new rows would be left behind.")
@db_option
@json_option
def copy(url: str, live: bool, db: str | None, as_json: bool) -> None:
    """Copy every experiment to another database, all or nothing. Decision ids stay valid.

    \b
    liveband db copy postgresql://app@db.internal/shop
    """
    from liveband import operations

    with progress("Copying") as advance:
        done = operations.copy(url, db=db, live=live, progress=advance)
    _show(done, f"Copied {_contents(done)} to {done.target}. Point your services there.", as_json)


@database.command(cls=Command)
@click.option("--repair", is_flag=True, help="Rebuild whatever can be derived from the ledger.")
@db_option
@json_option
def verify(repair: bool, db: str | None, as_json: bool) -> None:
    """Check the ledger, and the summaries against it. Exits with 1 if a fault remains.

    \b
    liveband db verify --db monday.db
    """
    from liveband import operations

    with progress("Verifying") as advance:
        done = operations.verify(db, repair=repair, progress=advance)
    if as_json:
        print_json(done)
    else:
        for fault in done.faults:
            place = "" if fault.experiment is None else f"{fault.experiment}: "
            say(f"{place}{fault.message}.{' Repaired.' * fault.repaired}")
        if done.ok:
            say(f"{done.database} is sound: {_contents(done)}.")
    if not done.ok:
        remedy = "Run again with --repair."
        if not all(fault.repairable for fault in done.faults):
            remedy = "The ledger itself is damaged; restore a backup."
        raise click.ClickException(f"{printable(done.database)} has faults. {remedy}")


@command()
@name_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@db_option
@json_option
def delete(name: str, yes: bool, db: str | None, as_json: bool) -> None:
    """Delete an experiment and its whole ledger. It asks first.

    \b
    liveband delete checkout
    """
    from liveband import operations

    if not yes:
        count = sum(arm.decisions for arm in open_experiment(name, db).stats())
        question = f"Delete {printable(name)} and its {_count(count, 'decision')} for good?"
        try:
            agreed = click.confirm(question, err=True)
        except click.Abort:
            agreed = False
        if not agreed:
            raise click.ClickException("Nothing was deleted. In a script, pass --yes.")
    _show(operations.delete(name, db=db), f"Deleted {name}.", as_json)


@command()
@name_argument
@click.option("--unit", "units", required=True, multiple=True, help="Whom to forget. Repeatable.")
@reason_option
@db_option
@json_option
def forget(
    name: str, units: tuple[str, ...], reason: str | None, db: str | None, as_json: bool
) -> None:
    """Remove a person's identifier for good. Their decisions and rewards still count.

    \b
    liveband forget checkout --unit ann@example.com
    """
    from liveband import operations

    done = operations.forget(name, units=units, db=db, reason=reason)
    sentences = []
    if done.units:
        sentences.append(f"Forgot {_count(done.units, 'unit')} in {name}; the counts stay.")
    if missing := len(set(units)) - done.units:
        sentences.append(f"{_count(missing, 'unit')} not found in {name}; spelling and case count.")
    if done.also_in:
        sentences.append(f"Still known to: {', '.join(done.also_in)}.")
    _show(done, " ".join(sentences), as_json)
