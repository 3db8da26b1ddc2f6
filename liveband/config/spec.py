"""Read a TOML spec: the one file that is both simulated and served."""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from liveband.config import settings
from liveband.errors import InvalidInput
from liveband.inputs import checks, limits
from liveband.inputs.system_errors import raise_if_interrupt

# Serving ignores these; the simulator and the trial designer read them.
PLANNING_KEYS = ("world", "rivals", "simulation", "sweep", "design")
# The parser's memory grows with the square of a dotted key's length.
_MOST_DOTS = 16
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{_MOST_DOTS + 1}}}")


@dataclass(frozen=True)
class Spec:
    path: Path
    name: str
    declared: dict[str, Any]  # the settings that the file gives
    planning: dict[str, Any]


def read_spec(path: str | os.PathLike[str]) -> Spec:
    file = Path(path)
    try:
        with file.open("rb") as stream:
            content = stream.read(limits.SPEC_BYTES + 1)
        if len(content) > limits.SPEC_BYTES:
            raise InvalidInput(f"it is over {limits.SPEC_BYTES:,} bytes, the limit for a spec")
        if _DEEP_KEY.search(text := content.decode("utf-8-sig")):
            raise InvalidInput(f"a key has over {_MOST_DOTS} dots; no setting is nested so deep")
        table = tomllib.loads(text)
        checks.known_keys(table, ("name", *settings.KEYS, *PLANNING_KEYS), "the top level")
        name = checks.text("name", table.get("name", file.stem), limits.NAME_LENGTH)
        declared = {key: value for key, value in table.items() if key in settings.KEYS}
        settings.normalise(declared)
    except OSError as error:
        raise_if_interrupt(error)
        raise InvalidInput(f"Cannot read the spec {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{file}: TOML must be UTF-8; save it with that encoding") from error
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(
            f"{file} is not valid TOML: {error}. If it was pasted, look there for a code fence, "
            "a no-break space or a curly quote"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{file}: {error}") from error
    return Spec(file, name, declared, {k: v for k, v in table.items() if k in PLANNING_KEYS})
