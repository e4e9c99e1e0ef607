"""The one error that users can mend, and help for wording it."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the file, column or key, the cause and the remedy."""


class AmbiguousInput(InputError):
    """A file can be read in several ways, and this key of the study's `data` would settle it."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class Doubt(InputError):
    """A `finding` about the variable or file called `name`, which a study's `accept` would let pass."""

    def __init__(self, message: str, name: str = "", finding: str = "") -> None:
        super().__init__(message)
        self.name, self.finding = name, finding


class RecordError(InputError):
    """What is wrong with one `field` of a record, such as `events[2].time`."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(field, cause)
        self.field, self.cause = field, cause

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}"


class TrainingError(InputError):
    """A fit diverged under the settings given."""


def nearest(name: str, choices: Iterable[str], most: int = 3) -> list[str]:
    """The choices that look most like `name`, best first."""
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=most, cutoff=0.0)
    return [by_lower[match] for match in matches]


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choices."""
    matches = nearest(name, choices)
    return f"The nearest are: {quoted(matches)}." if matches else "There are none to choose from."


def quoted(values: Iterable[object], most: int = 8) -> str:
    """A short list for a message."""
    shown = [repr(str(value)[:60]) for value in values]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def listed(words: Iterable[str]) -> str:
    """As in a sentence: a, b and c."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last
