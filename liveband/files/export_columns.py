"""The columns of an export, whatever its format."""

from collections.abc import Iterator
from typing import Any

from liveband.files import restoring
from liveband.files.tables.options import Progress
from liveband.inputs.fields import FEATURE, MORE_CONTEXT
from liveband.serving.ledger import Ledger
from liveband.serving.row_layout import FIELDS, MORE_FIELDS, RESTORING_FIELDS
from liveband.serving.rows import Page, Rows

# Any other column is text.
_KINDS = {
    "decision": "id",
    **dict.fromkeys(("probability", "reward"), "number"),
    **dict.fromkeys(("pinned", "allocation"), "integer"),
    **dict.fromkeys(("reported", "settled"), "boolean"),
    **dict.fromkeys(("time", "reward_time"), "time"),
    **dict.fromkeys(("entries", "chances", "experiment", "linked", MORE_CONTEXT), "json"),
}


class ExportColumns:
    def __init__(
        self,
        service: Ledger,
        with_arms: str | None,
        *,
        restores: bool,
        fills_silence: bool = False,
    ) -> None:
        """`restores`: with the columns that only `import` needs."""
        self.rows = rows = Rows(service, fills_silence=fills_silence)
        layout, silence = rows.layout, ("settled", "reported") * fills_silence
        fields = [*FIELDS, *MORE_FIELDS, *silence, *layout.of_metrics("reward")]
        fields += layout.context_fields
        fields += layout.of_metrics(*silence, "reward_time", "key", "entries")
        fields += ["linked"] * (restores and rows.view.config.lineup.linked)
        self._fields = rows.visible([*fields, *RESTORING_FIELDS * restores], with_arms)
        self.headers = list(map(layout.header, self._fields))
        self.kinds = list(map(self._kind, self._fields))
        self.written = 0
        self._description = restoring.describe(rows.view.config, layout.features)
        self._repeats = len(rows.view.names) <= restoring.MOST_ARMS

    def pages(self, progress: Progress) -> Iterator[list[Any]]:
        """The columns of some rows at a time, as `Page` gives them."""
        for page in self.rows:
            yield [self._column(page, name) for name in self._fields]
            self.written += len(page)
            progress(self.written, self.rows.count)

    def _kind(self, name: str) -> str:
        if name.startswith(FEATURE):
            return self.rows.layout.features[name.removeprefix(FEATURE)]
        return _KINDS.get(self.rows.earned_fields.get(name, (name,))[0], "text")

    def _column(self, page: Page, name: str) -> Any:
        if name == "experiment":
            others = self._description if self._repeats else None
            return [self._description] + [others] * (len(page) - 1)
        if name == "chances":
            chances = page.chances()
            chances_of = chances.get if self._repeats else chances.pop
            return [label and chances_of(label, None) for label in page["allocation"]]
        return page[name]
