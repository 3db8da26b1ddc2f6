"""The HTML that notebooks and pages share. htpy escapes every plain string."""

from collections.abc import Collection, Iterable, Sequence

import htpy as h

from liveband.display.text import printable_lines


def written(element: h.Element) -> str:
    return printable_lines("".join(element.iter_chunks()))


def table(
    header: Sequence[str], rows: Iterable[Sequence[h.Node]], left: Collection[int] = (0,)
) -> h.Element:
    """Columns are set to the right, except those in `left`. A row's first cell is its header."""

    def cell(kind: h.Element, column: int, content: h.Node, **attributes: str) -> h.Element:
        return kind(class_=column in left and "text", **attributes)[content]

    def line(row: Sequence[h.Node]) -> h.Element:
        # A phone shows each row as a card, whose cells then need their own labels.
        rest = [cell(h.td, i, row[i], data_label=header[i]) for i in range(1, len(row))]
        return h.tr[cell(h.th, 0, row[0], scope="row"), rest]

    head = h.tr[[cell(h.th, i, title, scope="col") for i, title in enumerate(header)]]
    return h.table[h.thead[head], h.tbody[list(map(line, rows))]]
