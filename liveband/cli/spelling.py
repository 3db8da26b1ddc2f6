"""Respell the library's advice for the command line.

The library names keywords, as in `date_order="dmy"`, `replace=True` or just `round=`. For another
command's keyword it writes a call, as in `outcomes(through=)`.
"""

import re

import click

_VALUE = r'"[^"\n]*"|True|-?\d+(?:\.\d+)?|'
_KEYWORD = rf"[a-z_]+=(?:{_VALUE})"
# Messages quote users' text with repr. An apostrophe, as in "the arm's", opens no quote.
_QUOTED = r"""(?<![\w'"])(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_ADVICE = (
    rf"(?<![^\s(])(?:(?P<call>[a-z_]+)\((?P<inside>{_KEYWORD}(?:, {_KEYWORD})*)\)"
    rf"|(?P<keyword>{_KEYWORD}))(?=[.,;:)]*(?:\s|$))"
)


def respell(text: str) -> str:
    """Turn the keywords that the running command has into its options. Users' text stays."""
    ctx = click.get_current_context()
    root = ctx.find_root().command
    # A path is not quoted, and may look like a keyword.
    typed = [re.escape(v) for v in ctx.params.values() if isinstance(v, str) and "=" in v]

    def replace(found: re.Match[str]) -> str:
        if found["keyword"]:
            return _option(ctx.command, found["keyword"]) or found[0]
        if found["call"] and isinstance(root, click.Group):
            name = found["call"].removesuffix("_history").replace("_", "-")
            named = root.get_command(ctx, name) if name in root.list_commands(ctx) else None
            options = [_option(named, each) for each in re.findall(_KEYWORD, found["inside"])]
            if all(options):
                return f"liveband {name} {' '.join(options)}"
        return found[0]

    return re.sub("|".join([*typed, _QUOTED, _ADVICE]), replace, text)


def _option(command: click.Command | None, keyword: str) -> str:
    """Empty if the command has no such option."""
    name, _, value = keyword.partition("=")
    flag = "--" + name.replace("_", "-")
    if command is None or not any(flag in parameter.opts for parameter in command.params):
        return ""
    if value in ("", "True"):
        return flag
    needs_no_quotes = re.fullmatch(r'"[-+.:/\w]+"', value)
    return f"{flag} {value[1:-1] if needs_no_quotes else value}"
