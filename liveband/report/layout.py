"""The frame and the parts that every page shares."""

import functools
from collections.abc import Iterable, Sequence
from importlib import resources

from liveband import __version__
from liveband.report.markup import Html, join, table, tag

# Even if some text were left unescaped, the page could neither run it nor fetch anything.
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"


def document(title: str, facts: str, *body: object, home: bool = False, refresh: int = 0) -> str:
    """`home` adds a link to the dashboard's list. The page reloads every `refresh` seconds."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=CONTENT_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="refresh", content=refresh) if refresh else None,
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{title} · liveband"),
        tag("style", _style()),
    )
    header = tag(
        "header",
        tag("a", "← All experiments", href="./") if home else None,
        tag("h1", tag("bdi", title)),
        tag("p.note", facts),
    )
    footer = tag("footer.note", f"Made by liveband {__version__}")
    return "<!doctype html>" + tag(
        "html", head, tag("body", tag("main", header, *body, footer)), lang="en"
    )


def banner(tone: str, label: str, headline: object, *details: object) -> Html:
    """The page's conclusion. `tone` is "good", "plain" or "warn"; `label` says it in words."""
    notes = (tag("p.note", detail) for detail in details if detail)
    return tag(f"section.banner.{tone}", tag("p.label", label), tag("p.headline", headline), notes)


def section(title: str, note: str, *body: object) -> Html:
    return tag("section", tag("h2", title), tag("p.note", note) if note else None, *body)


def tiles(figures: Iterable[tuple[str, object]]) -> Html:
    pairs = (tag("div", tag("dt", label), tag("dd", value)) for label, value in figures)
    return tag("dl.tiles", pairs)


def cards(
    header: Sequence[object],
    rows: Sequence[Sequence[object]],
    *,
    left: Sequence[int] = (0,),
    shown: int = 12,
    most: int = 500,
) -> Html:
    """A table whose rows become cards on a phone. A long one is folded, and ends after `most`."""

    def part(some: Sequence[Sequence[object]]) -> Html:
        return tag("div.cards", table(header, some, left=left))

    if len(rows) <= shown + 3:
        return part(rows)
    rest = rows[shown:most]
    summary = f"{len(rest):,} more" + f" of {len(rows) - shown:,}" * (len(rows) > most)
    return join(part(rows[:shown]), tag("details", tag("summary", summary), part(rest)))


@functools.cache
def _style() -> Html:
    return Html(resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
