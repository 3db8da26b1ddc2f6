"""The ways in which people and spreadsheets write a number."""

import math
import re
import unicodedata
from contextlib import suppress

TRUTHS = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}
_SIGNS = "$£¥\u20a0-\u20c0"  # the range is Unicode's block of currency signs
# With the letters that tell one dollar from another, as in US$ and R$.
CURRENCY = re.compile(rf"[a-z]{{0,2}}[{_SIGNS}]", re.IGNORECASE)
_AROUND = re.compile(rf"^([-(]?){CURRENCY.pattern} ?| ?[{_SIGNS}%](?=\)?$)")
_BOOKKEEPERS_MINUS = re.compile(r"\((.+)\)|(.*\d)-")
_SPELLINGS = {
    name: re.compile(
        rf"[+-]?\d*(?:[{mark}]\d*)?(?:e[+-]?\d+)?"
        rf"|[+-]?[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+(?:[{mark}]\d*)?"
    )
    for name, mark, group in (("point", ".", ","), ("comma", ",", "."))
}


def readings(cell: str) -> dict[str, float]:
    """The value under each decimal mark that fits.

    >>> readings("1,234"), readings("12,5 €"), readings("($5.00)")
    ({'point': 1234.0, 'comma': 1.234}, {'comma': 12.5}, {'point': -5.0})
    """
    text = unicodedata.normalize("NFKC", cell[:400]).strip().lower().replace("−", "-")
    if text in TRUTHS:
        return dict.fromkeys(_SPELLINGS, TRUTHS[text])
    scale = 100 if "%" in text else 1
    text = _AROUND.sub(r"\1", text.removeprefix("'"))
    if negative := _BOOKKEEPERS_MINUS.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    found = {}
    for name, spelling in _SPELLINGS.items():
        if len(cell) < 400 and spelling.fullmatch(text):
            digits = re.sub("[, '’]" if name == "point" else "[. '’]", "", text)
            with suppress(ValueError):
                found[name] = float(digits.replace(",", ".")) / scale
    return {name: value for name, value in found.items() if math.isfinite(value)}
