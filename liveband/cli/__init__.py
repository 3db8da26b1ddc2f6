"""The `liveband` command. A command's module is imported only when it runs."""

import codecs
import gc
import importlib.util
import io
import os
import re
import sys
from typing import Any

import click

from liveband import __version__

# Job -> command -> its module, and what it does. The module defines a command of that name.
JOBS = {
    "Serve": {
        "create": ("serve", "Create an experiment from options or a TOML file"),
        "choose": ("serve", "Pick an arm for a visitor, and store that decision"),
        "record": ("serve", "Record what a visitor earned, such as a purchase"),
        "serve": ("http", "Serve choose, record and results over HTTP"),
        "key": ("http", "Make, list or revoke the keys of the HTTP service"),
        "assignment": ("serve", "Print a unit's decision, without making one"),
        "link": ("serve", "Say that two ids are one person"),
    },
    "Inspect": {
        "list": ("inspect", "List the experiments"),
        "stats": ("inspect", "Show each arm's counts, estimate and traffic"),
        "history": ("inspect", "Show the log of changes and the latest decisions"),
        "verdict": ("verdict", "Say what is proven, and what to do"),
        "best": ("verdict", "Print the arm to pick if you must pick now"),
        "gain": ("verdict", "Estimate the reward gained over a baseline"),
        "explain": ("verdict", "Say which features matter, and who does best on which arm"),
        "check": ("verdict", "List health problems"),
        "report": ("report", "Write a self-contained HTML page"),
        "dashboard": ("report", "Serve live, read-only pages"),
    },
    "Change": {
        "arm": ("change", "Add, pause, resume or retire an arm"),
        "configure": ("change", "Change the settings for every process"),
        "close": ("change", "Take no more new visitors"),
        "rollout": ("change", "Serve one arm to everyone"),
        "reopen": ("change", "Undo close, rollout and archive"),
        "archive": ("change", "Hide a finished experiment, and keep its data"),
        "unarchive": ("change", "List an archived experiment again"),
        "hold-look": ("change", "Run an interim analysis that waits for lost outcomes"),
        "unblind": ("change", "Show a trial's results by arm"),
        "forget": ("operate", "Remove a person's identifier for good"),
        "delete": ("operate", "Delete an experiment"),
    },
    "Files": {
        "assign": ("files", "Assign arms to a list of units"),
        "outcomes": ("files", "Record results from a file"),
        "import": ("files", "Start from the history of a past test"),
        "export": ("files", "Write every decision and its reward to a file"),
        "evaluate": ("evaluate", "Estimate what another policy would have earned"),
    },
    "Plan": {
        "simulate": ("simulate", "Compare policies on simulated visitors"),
        "design": ("simulate", "Work out the error rates and size of a test or trial"),
        "demo": ("demo", "Run a simulated web shop, to try liveband"),
    },
    "Operate": {"db": ("operate", "Upgrade, back up, verify or copy the database")},
}
_MODULES = {name: module for job in JOBS.values() for name, (module, _) in job.items()}
# Scripts call these often, and they seldom need SciPy's special functions.
_QUICK = {"choose", "record", "assignment", "link", "list"}


def _hidden(message: str) -> str:
    """A message may quote a database URL that was typed in the wrong place."""
    return re.sub(r"(://[^\s:/@]*:)\S*(?=@)|(password=)[^\s&]*", r"\1\2***", message)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            from liveband.inputs.checks import suggest

            ctx.fail(f"No such command {cmd_name!r}. {suggest(cmd_name, _MODULES)}")
        defined = vars(importlib.import_module(f"liveband.cli.{_MODULES[cmd_name]}")).values()
        return next(c for c in defined if isinstance(c, click.Command) and c.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, commands in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(9), text) for name, (_, text) in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            if (shown := _hidden(error.format_message())) == error.format_message():
                raise
            if isinstance(error, click.UsageError):
                raise click.UsageError(shown, error.ctx) from None
            raise click.ClickException(shown) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="liveband")
def main() -> None:
    """A/B tests that send more traffic to the better version, and say when to ship it.

    An arm is one of the versions, a unit is a visitor's id, a decision is the arm that a visitor
    was given, and its reward is what it earned. To see it work, run: liveband demo
    """


def _put_off_special_functions() -> None:
    """Load `scipy.special` on first use, which saves about a quarter of the start.

    The library does not do this, since a service would then pause in the middle of a call.
    """
    if "scipy.special" in sys.modules:
        return
    spec = importlib.util.find_spec("scipy.special")
    assert spec and spec.loader
    spec.loader = importlib.util.LazyLoader(spec.loader)
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = vars(sys.modules["scipy"])["special"] = module
    spec.loader.exec_module(module)


def run() -> None:
    """The program, as opposed to the command that other programs may embed."""
    # Imports and loads make many objects and little garbage.
    gc.set_threshold(200_000)
    # PyArrow's own allocator keeps some 50 MB that a Parquet file has finished with.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # An ASCII locale is one that nobody set, as under cron. Others may still lack a sign.
            unset = codecs.lookup(stream.encoding).name == "ascii"
            stream.reconfigure(encoding="utf-8" if unset else None, errors="backslashreplace")
    if _QUICK.intersection(sys.argv[1:2]):
        _put_off_special_functions()
    main(prog_name="liveband")
