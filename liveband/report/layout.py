"""The frame and the parts that every page shares."""

import base64
import functools
import hashlib
from collections.abc import Collection, Sequence
from importlib import resources
from urllib.parse import urlencode

import htpy as h
from markupsafe import Markup

from liveband import __version__
from liveband.display.markup import table, written

# Even if some text were left unescaped, the page could neither run it nor fetch anything.
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"


def document(
    title: str,
    facts: h.Node,
    *body: h.Node,
    home: bool = False,
    refresh: int = 0,
    controls: h.Node = None,
) -> str:
    """`home` adds a link to the dashboard's list.

    Only a page with `refresh` has a script. Every so many seconds it renews all but `controls`.
    """
    head = h.head[
        h.meta(charset="utf-8"),
        h.meta(
            http_equiv="Content-Security-Policy",
            content=live_policy() if refresh else CONTENT_POLICY,
        ),
        h.meta(name="viewport", content="width=device-width, initial-scale=1"),
        h.noscript[h.meta(http_equiv="refresh", content=refresh)] if refresh else None,
        h.link(rel="icon", href="data:,"),
        h.title[f"{title} · liveband"],
        h.style[_asset("style.css")],
    ]
    header = h.header(id="heading")[
        h.a(".back", href="./")["← All experiments"] if home else None,
        h.h1[h.bdi[title]],
        h.p(".note")[facts],
    ]
    offline = script = None
    if refresh:
        offline = h.p(id="offline", role="alert", hidden=True)[
            "The dashboard gives no new figures. These are the last that it gave."
        ]
        script = h.script[_asset("refresh.js")]
    footer = h.footer(".note")[f"Made by liveband {__version__}"]
    content = h.div(id="content", data_refresh=refresh or None)[body]
    main = h.main[offline, header, controls, content, footer]
    return written(h.html(lang="en")[head, h.body[main, script]])


@functools.cache
def live_policy() -> str:
    """It allows our one script, which may ask for nothing but the dashboard's own pages."""
    digest = base64.b64encode(hashlib.sha256(_asset("refresh.js").encode()).digest()).decode()
    return f"{CONTENT_POLICY}; script-src 'sha256-{digest}'; connect-src 'self'; form-action 'self'"


def link_to(name: str, **query: int) -> str:
    """A name goes in the query, since a browser would resolve one such as ".." in a path."""
    return "experiment?" + urlencode({"name": name, **query})


def pill(tone: str, text: str) -> h.Node:
    return h.span(f".pill.{tone}")[text]


def folded(title: str, *body: h.Node) -> h.Node:
    return h.details(".fold")[h.summary[title], h.div(".inner")[body]]


def with_range(value: str, ends: str) -> h.Node:
    """A figure, and its interval below it."""
    return [h.b[value], " ", h.small[ends] if ends != "-" else None]


def banner(tone: str, label: str, headline: h.Node, *details: h.Node) -> h.Node:
    """The page's conclusion. `tone` is a colour of the style sheet; `label` says it in words."""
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
def _asset(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath(name).read_text(encoding="utf-8"))
