"""Read the columns that say what was known about each unit beforehand.

No column is a feature unless the user names it. A file cannot tell an outcome from a feature, and
an outcome among them would bias every verdict; nor can it tell which columns are personal.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.errors import InvalidInput
from liveband.files.tables import feature_text
from liveband.files.tables.cells import Numbers, require
from liveband.files.tables.escaping import unescape
from liveband.files.tables.feature_survey import Survey
from liveband.files.tables.spool import objects
from liveband.files.tables.table import Batch, Table
from liveband.inputs import checks, contexts, limits
from liveband.inputs.contexts import Value
from liveband.inputs.fields import FEATURE, MORE_CONTEXT

# Headers, or a mapping from each feature's key to its header. A header may end in ":text".
Named = str | Iterable[str] | Mapping[str, str]
# What a unit is known by, and its group, are known beforehand. Any other column is not.
_KNOWN_BEFOREHAND = ("unit", "round", "stratum")
# Distinct cells that are kept from one batch to the next, over all keys: some 25 MB.
_REMEMBERED = 150_000
_WORDS = {"text": "text", "boolean": "yes or no", "number": "numbers"}


def feature_places(table: Table) -> dict[str, int]:
    """The place of each column that is read as a feature, by its header."""
    places = (place for name, place in table.places.items() if name.startswith(FEATURE))
    return {table.header[place]: place for place in places}


class ContextColumns:
    def __init__(self, table: Table, named: Named | None) -> None:
        self._table = table
        self._declared: dict[str, str | None] = {}  # each key's kind, if the user gave one
        self._exported: set[str] = set()
        self._stored: Sequence[Mapping[str, Value]] = ()
        self._numbers: dict[str, Numbers] = {}
        self._known: dict[str, dict[str, bytes]] = {}  # see `_members`
        for key, header in _pairs(table, named):
            header, kind = feature_text.split_kind(header)
            self._add(key or header, table.place_of(header, "context="), kind)

    def __bool__(self) -> bool:
        return bool(self._declared)

    def restore(self, key: str, place: int, kind: str) -> None:
        """Add a column of an export, which is read back just as it was stored."""
        self._add(key, place, kind)
        self._exported.add(key)

    def follow(self, stored: Sequence[Mapping[str, Value]]) -> None:
        """Before `read`: keep to the kinds and spellings that these contexts have."""
        self._stored = stored

    def read(self, batch: Batch) -> NDArray[np.object_]:
        """Each row's context as it is stored: JSON, or None."""
        members = [self._members(batch, key, kind) for key, kind in self._kinds.items()]
        joined = list(map(b"".join, zip(*members, strict=True)))
        texts = [f"{{{own[:-1].decode()}}}" if own else None for own in joined]
        more = batch.column(MORE_CONTEXT) if MORE_CONTEXT in self._table else [""] * len(batch)
        if any(more) or max(map(len, joined)) >= limits.CONTEXT_BYTES:
            for row, (text, rest) in enumerate(zip(texts, more, strict=True)):
                try:
                    texts[row] = contexts.stored(
                        json.loads(text or "{}") | json.loads(rest or "{}")
                    )
                except (ValueError, TypeError, RecursionError) as error:
                    place = f"{self._table.path}, line {batch.lines[row]}"
                    raise InvalidInput(f"{place}: {error}") from None
        return objects(texts)

    def notes(self) -> Iterator[str]:
        keys = {kind: list[str]() for kind in _WORDS}
        for key, kind in self._kinds.items():
            word = self._surveys[key].first_word if key in self._surveys else None
            if key not in self._exported:
                mixed = f" (but {word!r} is text)" if word and kind == "number" else ""
                keys[kind].append(f"{key!r}{mixed}")
        if read := [f"{', '.join(own)} as {_WORDS[kind]}" for kind, own in keys.items() if own]:
            yield f"The context holds {'; '.join(read)}."
        for key, respelled in self._respellings.items():
            for word, other in islice(respelled.items(), 1):
                yield (
                    f"In {key!r}, values that differ only in spelling are one: {word!r} is taken "
                    f"for {other!r}. To keep them apart, end the column's name in :text."
                )

    def _add(self, key: str, place: int, kind: str | None) -> None:
        key = checks.text("A context's key", key, limits.CONTEXT_KEY_LENGTH)
        if key not in self._declared and len(self._declared) == limits.CONTEXT_KEYS:
            raise InvalidInput(f"A context can have at most {limits.CONTEXT_KEYS} keys; name fewer")
        self._table.claim(
            FEATURE + key, place, lambda name: name.startswith((*_KNOWN_BEFOREHAND, FEATURE))
        )
        self._declared[key], self._numbers[key] = kind, Numbers(self._table, FEATURE + key)

    @cached_property
    def _surveys(self) -> dict[str, Survey]:
        """Of the columns whose kind nobody has given."""
        unknown = (key for key, kind in self._declared.items() if not kind)
        surveys = {key: Survey(own[key] for own in self._stored if key in own) for key in unknown}
        for batch in self._table.batches() if surveys else ():
            for key, survey in surveys.items():
                survey.add(batch.column(FEATURE + key))
        return surveys

    @cached_property
    def _kinds(self) -> dict[str, str]:
        return {key: kind or self._surveys[key].kind for key, kind in self._declared.items()}

    @cached_property
    def _respellings(self) -> dict[str, dict[str, str]]:
        return {key: survey.respellings() for key, survey in self._surveys.items()}

    def _members(self, batch: Batch, key: str, kind: str) -> Iterator[bytes]:
        """Each cell as a member of a JSON object, with its comma. Equal cells are read once."""
        name, label = FEATURE + key, contexts.to_json(key) + b":"
        cells, known = batch.column(name), self._known.setdefault(key, {})
        if len(known) > _REMEMBERED // len(self._declared):
            known.clear()
        firsts = dict(zip(reversed(cells), reversed(range(len(cells))), strict=True))
        if rows := sorted(row for cell, row in firsts.items() if cell not in known):
            new = batch.at(rows)
            for cell, value in zip(new.column(name), self._values(new, key, kind), strict=True):
                known[cell] = b"" if value is None else label + contexts.to_json(value) + b","
        return map(known.__getitem__, cells)

    def _values(self, batch: Batch, key: str, kind: str) -> list[Any]:
        name = FEATURE + key
        if kind == "boolean":
            return self._each(batch, key, feature_text.as_boolean)
        if kind in ("text", "mixed"):
            exact = feature_text.read_exactly if kind == "mixed" else lambda cell: cell or None
            return self._each(batch, key, exact if key in self._exported else feature_text.as_text)
        cells = list(map(str.strip, batch.column(name)))
        if kind == "integer" and all(cell.removeprefix("-").isdecimal() for cell in cells if cell):
            return self._each(batch, key, lambda cell: int(cell) if cell else None)
        if self._declared[key]:
            return self._as_numbers(batch, key, kind)
        # Among numbers, a word such as "unknown" or "5+" is a value of its own.
        forms = list(map(feature_text.form_of, cells))
        counts = [form in ("bit", "number") for form in forms]
        numbers = iter(self._as_numbers(batch.only(counts), key, kind))
        words = iter(self._each(batch.only([f in ("text", "boolean") for f in forms]), key, str))
        return [
            next(numbers) if is_number else None if form == "blank" else next(words)
            for form, is_number in zip(forms, counts, strict=True)
        ]

    def _as_numbers(self, batch: Batch, key: str, kind: str) -> list[Any]:
        numbers = self._numbers[key].read(batch)
        in_range = ~(np.abs(numbers) > limits.REWARD)
        require(batch, FEATURE + key, in_range, f"the limit is ±{limits.REWARD:g}")
        plain = float if key in self._exported and kind == "number" else feature_text.plain_number
        return [None if math.isnan(number) else plain(number) for number in numbers.tolist()]

    def _each(self, batch: Batch, key: str, read: Callable[[str], Value | None]) -> list[Any]:
        cells = batch.column(FEATURE + key)
        if not (key in self._exported and self._table.source.keeps_text):
            cells = unescape(cells, apostrophes=not self._table.source.keeps_text)
        cells = list(map(self._respellings.get(key, {}).get, cells, cells))
        found: list[Any] = []
        try:
            found.extend(contexts.clean({key: read(cell)}).get(key) for cell in cells)
        except ValueError as error:
            raise batch.fault(FEATURE + key, len(found), error) from None
        return found


def _pairs(table: Table, named: Named | None) -> Iterable[tuple[str | None, str]]:
    """Each key, if it is not the header itself, and its header."""
    if isinstance(named, Mapping):
        return [(key, checks.text("context", h, limits.NAME_LENGTH)) for key, h in named.items()]
    pairs: list[tuple[str | None, str]] = []
    for text in named if isinstance(named, Iterable) and not isinstance(named, str) else [named]:
        if text is None:
            continue
        whole = feature_text.split_kind(checks.text("context", text, limits.SPEC_BYTES))[0]
        if table.find(whole) is not None:
            pairs.append((None, text))
        else:
            parts = (part.rpartition("=") for part in text.split(",") if part.strip())
            pairs += [(key.strip() or None, header.strip()) for key, _, header in parts]
    return pairs
