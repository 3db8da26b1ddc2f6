"""The frame and the parts that every page shares."""

import functools
from collections.abc import Collection, Sequence
from importlib import resources

import htpy as h
from markupsafe import Markup

from liveband import __version__
from liveband.display.markup import table, written

# Even if some text were left unescaped, the page could neither run it nor fetch anything.
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"


def document(title: str, facts: str, *body: h.Node, home: bool = False, refresh: int = 0) -> str:
    """`home` adds a link to the dashboard's list. The page reloads every `refresh` seconds."""
    head = h.head[
        h.meta(charset="utf-8"),
        h.meta(http_equiv="Content-Security-Policy", content=CONTENT_POLICY),
        h.meta(name="viewport", content="width=device-width, initial-scale=1"),
        h.meta(http_equiv="refresh", content=refresh) if refresh else None,
        h.link(rel="icon", href="data:,"),
        h.title[f"{title} · liveband"],
        h.style[_style()],
    ]
    header = h.header[
        h.a(href="./")["← All experiments"] if home else None,
        h.h1[h.bdi[title]],
        h.p(".note")[facts],
    ]
    footer = h.footer(".note")[f"Made by liveband {__version__}"]
    return written(h.html(lang="en")[head, h.body[h.main[header, body, footer]]])


def banner(tone: str, label: str, headline: h.Node, *details: h.Node) -> h.Node:
    """The page's conclusion. `tone` is "good", "plain" or "warn"; `label` says it in words."""
    notes = (h.p(".note")[detail] for detail in details if detail)
    return h.section(f".banner.{tone}")[h.p(".label")[label], h.p(".headline")[headline], notes]


def section(title: str, note: h.Node, *body: h.Node) -> h.Node:
    return h.section[h.h2[title], h.p(".note")[note] if note else None, body]


def cards(
    header: Sequence[str],
    rows: Sequence[Sequence[h.Node]],
    *,
    left: Collection[int] = (0,),
    shown: int = 12,
    most: int = 500,
) -> h.Node:
    """A table whose rows become cards on a phone. A long one is folded, and ends after `most`."""

    def part(some: Sequence[Sequence[h.Node]]) -> h.Node:
        return h.div(".cards")[table(header, some, left=left)]

    if len(rows) <= shown + 3:
        return part(rows)
    rest = rows[shown:most]
    summary = f"{len(rest):,} more" + f" of {len(rows) - shown:,}" * (len(rows) > most)
    return [part(rows[:shown]), h.details[h.summary[summary], part(rest)]]


@functools.cache
def _style() -> h.Node:
    return Markup(resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
