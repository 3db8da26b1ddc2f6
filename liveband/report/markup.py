"""Build HTML in which every plain string is escaped."""

import html
import unicodedata
from collections.abc import Collection, Iterable, Sequence

_VOID = ("meta", "link", "br")
# They would reorder the text and figures that follow a name.
_BIDI_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


class Html(str):
    """Markup that is safe as it stands."""


def escape(text: object) -> str:
    """
    >>> escape("<b>\\x1b")
    '&lt;b&gt;\\\\x1b'
    """
    written = str(text)
    if not written.isprintable():
        written = "".join(ascii(c)[1:-1] if _is_control(c) else c for c in written)
    return html.escape(written)


def join(*parts: object) -> Html:
    """Lists and generators are flattened, and None is left out."""
    return Html("".join(map(_write, parts)))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`name` may end in classes, as in "p.note". An attribute of None is left out.

    >>> tag("p.note", "a < b", aria_label='"')
    '<p class="note" aria-label="&quot;">a &lt; b</p>'
    """
    name, *classes = name.split(".")
    given = {"class": " ".join(classes) or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{escape(value)}"'
        for key, value in given.items()
        if value is not None
    )
    return Html(f"<{name}{written}>" + ("" if name in _VOID else f"{join(*children)}</{name}>"))


def table(
    header: Sequence[object], rows: Iterable[Sequence[object]], *, left: Collection[int] = (0,)
) -> Html:
    """Columns are set to the right, except those in `left`. A row's first cell is its header."""

    def cell(kind: str, column: int, content: object, **attributes: object) -> Html:
        return tag(kind + ".text" * (column in left), content, **attributes)

    head = tag("tr", (cell("th", i, title, scope="col") for i, title in enumerate(header)))
    body = (
        tag(
            "tr",
            cell("th", 0, row[0], scope="row"),
            # A phone shows each row as a card, whose cells then need their own labels.
            (cell("td", i, row[i], data_label=header[i]) for i in range(1, len(row))),
        )
        for row in rows
    )
    return tag("table", tag("thead", head), tag("tbody", body))


def _write(part: object) -> str:
    if isinstance(part, Html):
        return part
    if isinstance(part, Iterable) and not isinstance(part, str):
        return join(*part)
    return "" if part is None else escape(part)


def _is_control(character: str) -> bool:
    return character in _BIDI_CONTROLS or unicodedata.category(character) in ("Cc", "Cs")
