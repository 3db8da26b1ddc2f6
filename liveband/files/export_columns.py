"""The columns of an export, whatever its format."""

from collections.abc import Iterator
from typing import Any

from liveband.files import restoring
from liveband.files.tables.options import Progress
from liveband.serving.ledger import Ledger
from liveband.serving.row_layout import FIELDS, MORE_FIELDS, RESTORING_FIELDS
from liveband.serving.rows import Page, Rows


class ExportColumns:
    def __init__(
        self,
        service: Ledger,
        with_arms: str | None,
        *,
        restores: bool,
        typed: bool = False,
    ) -> None:
        """`restores`: with the columns that only `import` needs. `typed`: for a format that
        analysts open, with units as they were given and the default reward for settled silence."""
        self.rows = rows = Rows(service, fills_silence=typed)
        layout, silence = rows.layout, ("settled", "reported") * typed
        fields = [*FIELDS, *MORE_FIELDS, *silence, *layout.of_metrics("reward")]
        fields += layout.context_fields
        fields += layout.of_metrics(*silence, "reward_time", "key", "entries")
        if restores:
            fields += ["linked"] * rows.view.config.lineup.linked
            fields += [*["unit_type"] * rows.has_typed_units, *RESTORING_FIELDS]
        self._fields = rows.visible(fields, with_arms)
        self.headers = list(map(layout.header, self._fields))
        self.kinds = list(map(rows.kind, self._fields))
        self._integer_units = typed and rows.units_fit_64_bits()
        integer_arms = typed and all(isinstance(arm, int) for arm in rows.view.names)
        for name, is_integer in (("unit", self._integer_units), ("arm", integer_arms)):
            if is_integer and name in self._fields:
                self.kinds[self._fields.index(name)] = "integer"
        self.written = 0
        self._description = restoring.describe(rows.view.config, layout.features)
        self._repeats = len(rows.view.names) <= restoring.MOST_ARMS

    def pages(self, progress: Progress) -> Iterator[list[Any]]:
        """The columns of some rows at a time, as `Page` gives them."""
        for page in self.rows:
            yield [self._column(page, name) for name in self._fields]
            self.written += len(page)
            progress(self.written, self.rows.count)

    def _column(self, page: Page, name: str) -> Any:
        if name == "experiment":
            others = self._description if self._repeats else None
            return [self._description] + [others] * (len(page) - 1)
        if name == "chances":
            chances = page.chances()
            chances_of = chances.get if self._repeats else chances.pop
            return [label and chances_of(label, None) for label in page["allocation"]]
        return page.units_as_given() if name == "unit" and self._integer_units else page[name]
