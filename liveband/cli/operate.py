"""Commands that look after the database, or take something out of it."""

import click

import liveband
from liveband.cli.common import command, name_argument, open_experiment, reason_option
from liveband.cli.output import progress, show
from liveband.display.text import counted, printable


def _contents(result: "liveband.operations.Copied | liveband.operations.Verification") -> str:
    return (
        f"{counted(len(result.experiments), 'experiment')}, "
        f"{counted(result.decisions, 'decision')} and {counted(result.rewards, 'reward')}"
    )


@command()
def upgrade(db: str | None) -> None:
    """Create liveband's tables, or bring them to this version's format.

    \b
    liveband db upgrade --db postgresql://app@db.internal/shop
    """
    done = liveband.operations.upgrade(db)
    sentences = {
        None: f"Created liveband's tables in {done.database} (format {done.after}).",
        done.after: f"{done.database} is up to date (format {done.after}).",
    }
    upgraded = f"Upgraded {done.database} from format {done.before} to {done.after}."
    show(done, sentences.get(done.before, upgraded))


@command()
@click.argument("file", type=click.Path())
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
def backup(file: str, overwrite: bool, db: str | None) -> None:
    """Write the database to one SQLite file, while services go on.

    \b
    liveband db backup monday.db
    """
    with progress("Backing up") as advance:
        done = liveband.operations.backup(file, db=db, overwrite=overwrite, progress=advance)
    show(done, f"Backed up {_contents(done)} to {done.target}.")


@command()
@click.argument("url")
@click.option("--live", is_flag=True, help="Go ahead even if new rows would be left behind.")
def copy(url: str, live: bool, db: str | None) -> None:
    """Copy every experiment to another database, all or nothing. Decision ids stay valid.

    \b
    liveband db copy postgresql://app@db.internal/shop
    """
    with progress("Copying") as advance:
        done = liveband.operations.copy(url, db=db, live=live, progress=advance)
    show(done, f"Copied {_contents(done)} to {done.target}. Point your services there.")


@command()
@click.option("--repair", is_flag=True, help="Rebuild the stored totals.")
def verify(repair: bool, db: str | None) -> None:
    """Check the decisions, rewards and stored totals. Exits with 1 if a fault remains.

    \b
    liveband db verify --db monday.db
    """
    with progress("Verifying") as advance:
        done = liveband.operations.verify(db, repair=repair, progress=advance)
    lines = []
    for fault in done.faults:
        place = "" if fault.experiment is None else f"{fault.experiment}: "
        lines.append(f"{place}{fault.message}.{' Repaired.' * fault.repaired}")
    show(done, *lines, f"{done.database} is sound: {_contents(done)}." if done.ok else "")
    if not done.ok:
        remedy = "Run again with --repair."
        if not all(fault.repairable for fault in done.faults):
            remedy = "Decisions or rewards are damaged; restore a backup."
        raise click.ClickException(f"{printable(done.database)} has faults. {remedy}")


database = click.Group(
    "db",
    [upgrade, backup, copy, verify],
    help="Upgrade, back up, verify or copy the database.\n\n\b\nliveband db backup monday.db",
)


@command()
@name_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def delete(name: str, yes: bool, db: str | None) -> None:
    """Delete an experiment and all its data. It asks first.

    \b
    liveband delete checkout
    """
    if not yes:
        count = sum(arm.decisions for arm in open_experiment(name, db).stats())
        question = f"Delete {printable(name)} and its {counted(count, 'decision')} for good?"
        try:
            agreed = click.confirm(question, err=True)
        except click.Abort:
            agreed = False
        if not agreed:
            raise click.ClickException("Nothing was deleted. In a script, pass --yes.")
    show(liveband.operations.delete(name, db=db), f"Deleted {name}.")


@command()
@name_argument
@click.option("--unit", "units", required=True, multiple=True, help="Whom to forget. Repeatable.")
@reason_option
def forget(name: str, units: tuple[str, ...], reason: str | None, db: str | None) -> None:
    """Remove a person's identifier for good. Their decisions and rewards still count.

    \b
    liveband forget checkout --unit ann@example.com
    """
    done = liveband.operations.forget(name, units=units, db=db, reason=reason)
    sentences = []
    if done.units:
        sentences.append(f"Forgot {counted(done.units, 'unit')} in {name}; the counts stay.")
    if missing := len(set(units)) - done.units:
        sentences.append(
            f"{counted(missing, 'unit')} not found in {name}; spelling and case count."
        )
    if done.also_in:
        sentences.append(f"Still known to: {', '.join(done.also_in)}.")
    show(done, " ".join(sentences))
