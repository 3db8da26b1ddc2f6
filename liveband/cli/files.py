"""assign, outcomes, import and export."""

from collections.abc import Callable, Iterator
from typing import Any

import click

import liveband
from liveband.cli.common import (
    command,
    experiment_command,
    name_argument,
    open_experiment,
    option_group,
    pairs,
)
from liveband.cli.output import file_or_stdout, output_option, progress, show
from liveband.cli.settings import about_metrics, declared, settings_options
from liveband.display.blocks import Advice
from liveband.display.text import counted
from liveband.inputs.durations import iso
from liveband.inputs.fields import METRIC

_SHOWN = 20


def _filters(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    filters: dict[str, list[str]] = {}
    for text in given:
        for column, value in pairs(ctx, option, (text,)).items():
            filters.setdefault(column, []).append(value)
    return filters


def _through(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    parts = (text.rpartition("=") for text in given)
    return {metric or None: time for metric, _, time in parts} or None


def _reading_options(*columns: str) -> Callable[[Any], Any]:
    named = (
        click.option(f"--{c}-column", metavar="HEADER", help=f"The column with the {c}.")
        for c in columns
    )
    return option_group(
        *named,
        click.option(
            "--where",
            multiple=True,
            metavar="COLUMN=VALUE",
            callback=_filters,
            help="Read only these rows. Repeat it for further values.",
        ),
        click.option("--sheet", help="The sheet of a workbook."),
        click.option("--encoding", help="If it is not UTF-8, UTF-16 or Windows-1252."),
        click.option("--decimal", type=click.Choice(["point", "comma"]), help="How to read 1,234."),
        click.option(
            "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 03/04/2026."
        ),
        click.option("--timezone", help="Of times that name none. [default: UTC]"),
        click.option(
            "--ids-as-written", is_flag=True, help="Accept 1.2E+11, and tell Ann@ from ann@."
        ),
    )


_path_argument = click.argument("path", metavar="FILE", type=click.Path())
_context_option = click.option(
    "--context",
    multiple=True,
    metavar="HEADER,...",
    help="The columns to store as features: only what was known beforehand. KEY=HEADER renames "
    "one, and HEADER:text keeps digits as text.",
)
_metric_columns_option = click.option(
    "--metric-column",
    "--metric-columns",
    "metric_columns",
    multiple=True,
    metavar="METRIC=HEADER",
    callback=pairs,
    help="Where a metric is, if its header is not its name.",
)
_repeats_option = click.option(
    "--repeats",
    type=click.Choice(["add", "once"]),
    help="Whether an amount that may be a repeat counts again.",
)
_bom_option = click.option("--bom", is_flag=True, help="Mark the CSV as UTF-8, for Excel.")


@experiment_command()
@_path_argument
@output_option
@click.option("--sent-at", metavar="TIME", help="When the mail goes out. [default: now]")
@click.option("--round", help="A name for this send. Units draw afresh in each round.")
@_context_option
@_bom_option
@_reading_options("unit", "stratum")
def assign(experiment: "liveband.Experiment", path: str, output: str, **options: Any) -> None:
    """Write a list back with an arm for each unit. Running it again gives the same arms.

    \b
    liveband assign newsletter list.csv -o send.csv --unit-column email --round week-12
    liveband assign newsletter list.csv -o send.csv --context country,orders
    """
    target = file_or_stdout(output)
    with progress("Assigning") as update:
        result = liveband.files.assign(experiment, path, target, progress=update, **options)
    shares = ", ".join(f"{arm} {count:,}" for arm, count in result.arms.items() if count)
    wrote = (
        f"Wrote {counted(result.rows, 'row')} to {output}, {result.new:,} of them newly assigned"
    )
    show(
        result,
        f"{wrote}: {shares}." if shares else f"{wrote}.",
        f"{result.outside:,} of the rows take no part, and have no decision."
        * bool(result.outside),
        *map(Advice, result.notes),
        err=output == "-",
    )


@experiment_command()
@_path_argument
@click.option(
    "--metric",
    multiple=True,
    metavar="NAME",
    help="Load only this; repeat for more. [default: the reward, and each metric with a column]",
)
@_metric_columns_option
@click.option(
    "--through",
    multiple=True,
    metavar="[METRIC=]TIME",
    callback=_through,
    help="The file is complete up to here. [default: its latest time, else now]",
)
@click.option("--round", help="The send that these outcomes belong to.")
@click.option("--reward", type=float, help="The reward of every row. [default: 1 for a bare list]")
@click.option("--replace", is_flag=True, help="Correct rewards that differ.")
@_repeats_option
@click.option("--dry-run", is_flag=True, help="Report, and record nothing.")
@click.option("--unknown-output", type=click.Path(), help="Write all unknown rows to this file.")
@_reading_options("unit", "decision", "reward", "key", "time")
def outcomes(experiment: "liveband.Experiment", path: str, **options: Any) -> None:
    """Record results by unit or decision. Loading rows again counts nothing twice.

    \b
    liveband outcomes newsletter sales.csv --unit-column email --through 2026-03-13
    liveband outcomes newsletter orders.csv --reward 1 --metric-column revenue=Amount
    """
    with progress("Loading") as update:
        result = liveband.files.outcomes(experiment, path, progress=update, **options)
    show(result, *_loaded(result), *map(Advice, result.notes))


def _counts(result: "liveband.files.Loaded | liveband.files.LoadedMetric") -> str:
    counts = [f"{getattr(result, s):,} {s}" for s in ("recorded", "duplicate", "unknown", "late")]
    rarer = ("unlogged", "blank", "skipped")
    return ", ".join(counts + [f"{n:,} {s}" for s in rarer if (n := getattr(result, s, 0))])


def _loaded(result: "liveband.files.Loaded") -> Iterator[str]:
    start = "Dry run, nothing written. " if result.dry_run else ""
    yield f"{start}{counted(result.rows, 'row')}: {_counts(result)}."
    one_time = len({own.through for own in result.metrics.values()}) == 1
    for name, own in result.metrics.items() if list(result.metrics) != ["reward"] else ():
        reach = "" if one_time or own.through is None else f"; complete up to {iso(own.through)}"
        yield f"  {name}: {_counts(own)}{reach}"
    yield _columns_read(result.columns)
    if one_time and result.through is not None:
        yield f"Outcomes are complete up to {iso(result.through)}. To extend that, pass --through."
    for row in result.unknown_rows[:_SHOWN]:
        hint = f"; did you mean {row.near!r}?" if row.near else ""
        if row.before_decision:
            hint = " at that time: it was assigned later (see assign --sent-at)"
        yield f"  line {row.line}: {row.id!r} is unknown{hint}"
    if result.unknown > _SHOWN:
        yield f"  and {result.unknown - _SHOWN:,} more; --unknown-output FILE lists them all"


def _columns_read(columns: dict[str, str]) -> str:
    named = ((name.removeprefix(METRIC), header) for name, header in columns.items())
    other = [f"{name} from {h!r}" for name, h in named if h.lower() != name.lower()]
    return f"Read {', '.join(other)}." if other else ""


@command("import")
@name_argument
@_path_argument
@click.option(
    "--split",
    metavar="equal|9/1|a:9/b:1",
    help="The fixed split that produced the rows, so that they can inform a verdict.",
)
@click.option("--add-arms", is_flag=True, help="Add the arms that the experiment lacks.")
@click.option("--control", metavar="ARM", help="The control of a new experiment.")
@click.option(
    "--earlier",
    type=click.Choice(["included", "separate"]),
    help="Whether a file without ids holds the rows of earlier imports again.",
)
@_metric_columns_option
@_context_option
@_repeats_option
@_reading_options(
    "arm", "reward", "probability", "time", "unit", "decision", "key", "count", "total"
)
@settings_options
def import_history(name: str, path: str, **options: Any) -> None:
    """Start from history: a row for each decision, or each arm's count and total of successes.

    It is safe to repeat. A new NAME is created to fit the file, with any settings given here.
    A --metric without a kind takes that of its column.

    \b
    liveband import checkout old-test.csv --split equal
    liveband import mail log.csv --reward-column visit --metric spend --context age,country
    liveband import headline counts.csv --count-column views --total-column clicks
    """
    from liveband.config.settings import KEYS

    settings = {key: options.pop(key) for key in (*KEYS, "file") if key in options}
    _, given = declared(**settings, infers_kinds=True)
    with progress("Importing") as update:
        result = liveband.files.import_history(name, path, progress=update, **given, **options)
    created = ""
    if result.created:
        made = open_experiment(name, options["db"]).settings
        created = (
            f"Created {name} with {len(made.arms)} arms, the control {made.arms[0]}, "
            f"{made.rewards} rewards and the goal {made.goal}.{about_metrics(made)}"
        )
    repeats = (
        f"; {counted(result.duplicate, 'row')} had a decision already" if result.duplicate else ""
    )
    added = f"{counted(result.decisions, 'decision')} and {counted(result.rewards, 'reward')}"
    values = ", ".join(f"{name} {count:,}" for name, count in result.metrics.items())
    notes = _columns_read(result.columns), *map(Advice, result.notes)
    show(result, created, f"Added {added}{repeats}.", values and f"Values added: {values}.", *notes)


@experiment_command()
@output_option
@click.option(
    "--format",
    type=click.Choice(["csv", "jsonl", "parquet"]),
    help="[default: by the file's name, else csv]",
)
@_bom_option
@click.option("--with-arms", metavar="REASON", help="Add a blinded trial's arms. It is logged.")
def export(experiment: "liveband.Experiment", output: str, **options: Any) -> None:
    """Write a row for each decision, as CSV, JSON Lines or Parquet. `import` reads it back.

    \b
    liveband export checkout -o checkout.csv
    """
    target = file_or_stdout(output)
    with progress("Exporting") as update:
        result = liveband.files.export(experiment, target, progress=update, **options)
    left_out = "outcomes" if options["with_arms"] else "arms, outcomes"
    hidden = f" The trial is blinded, so {left_out} and chances are left out." * result.blinded
    show(
        result, f"Wrote {counted(result.rows, 'decision')} to {output}.{hidden}", err=output == "-"
    )
