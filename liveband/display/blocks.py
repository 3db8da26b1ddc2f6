"""A result describes itself once, in blocks that a terminal and a notebook can both show."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class Heading(str): ...


class Advice(str):
    """It may name keywords, which the command line respells as its options."""


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    left: Collection[int] = (0,)  # the other columns are set to the right


Block = str | Table


class Described:
    def blocks(self) -> list[Block]:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        import htpy as h  # late, so that a service does not wait for it to load

        from liveband.display.markup import table, written

        def part(block: Block) -> h.Node:
            if isinstance(block, Table):
                return [part(Heading(block.title)), table(block.header, block.rows, block.left)]
            return h.p[h.strong[block] if isinstance(block, Heading) else block] if block else None

        # Without these classes, a notebook would set text between two dollar signs as a formula.
        return written(h.div(".tex2jax_ignore.mathjax_ignore")[map(part, self.blocks())])
