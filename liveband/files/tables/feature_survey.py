"""Tell what a column of features holds. All its cells decide, so 10115 beside 01067 stays text."""

from collections import Counter
from collections.abc import Iterable, Sequence

from liveband.files.tables.escaping import tidy
from liveband.files.tables.feature_text import form_of
from liveband.inputs import values
from liveband.inputs.contexts import Value

# A column with more values than this holds ids or free text, whose spellings are their own.
_CATEGORIES = 1_000


class Survey:
    """Show it all of a column, and then ask."""

    def __init__(self, stored: Iterable[Value]) -> None:
        """`stored` are values that the same key has had so far."""
        self._stored = list(stored)
        self._forms = Counter[str]()  # of distinct cells, so that one common word does not decide
        self._words = Counter[str]()

    def add(self, cells: Sequence[str]) -> None:
        for cell, count in Counter(cells).items():
            self._forms[form := form_of(cell.strip())] += 1
            if form in ("text", "boolean") and len(self._words) <= _CATEGORIES:
                self._words[tidy(cell)] += count

    @property
    def kind(self) -> str:
        forms = self._forms
        # A key that has held only text stays text, though this file has only digits, or NO.
        if forms["code"] or set(map(type, self._stored)) == {str}:
            return "text"
        if forms["boolean"] and not (forms["text"] or forms["number"]):
            return "boolean"
        numbers, words = forms["bit"] + forms["number"], forms["text"] + forms["boolean"]
        return "number" if numbers > words else "text"

    @property
    def first_word(self) -> str | None:
        return next(iter(self._words), None)

    def respellings(self) -> dict[str, str]:
        """For "de" beside "DE", the spelling that is stored already, or else the commoner one."""
        if self.kind == "boolean" or len(self._words) > _CATEGORIES:
            return {}
        stored = dict.fromkeys(value for value in self._stored if isinstance(value, str))
        usual: dict[str, str] = {}
        for word in (*stored, *dict(self._words.most_common())):
            usual.setdefault(values.spelling(word), word)
        chosen = {word: usual[values.spelling(word)] for word in self._words if word not in stored}
        return {word: other for word, other in chosen.items() if other != word}
