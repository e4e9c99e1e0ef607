"""What a record's cells mean to one model. All but plain numbers go through the code that reads files."""

import math
import numbers
import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from crossward.cohort.cut import as_event_or_static, static_values
from crossward.data.codes import is_billed, is_named
from crossward.data.columns import Columns
from crossward.data.events import event_values
from crossward.data.formats.frames import FrameData
from crossward.data.ledger import Ledger
from crossward.data.operands import unit_at
from crossward.data.parsing.cells import read_units
from crossward.data.parsing.names import header_key
from crossward.data.schema import STATIC_PREFIX
from crossward.errors import AmbiguousInput, InputError
from crossward.model.inputs import InputDefinitions
from crossward.model.live.shapes import LONGEST_TEXT

REMEMBERED = 4096
PLAIN = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
Reading = tuple[float, str | None]  # a value, and a category
NOTHING: Reading = math.nan, None


class Code(NamedTuple):
    ignored: bool
    billed: bool
    categorical: bool
    units: list[dict[str, str]]  # that the study declared for it, by site


class Cells:
    def __init__(self, inputs: InputDefinitions) -> None:
        self.data = data = inputs.applied_to(FrameData(frames={}, billing_codes=()))
        # A number that the study lists anywhere may stand for something else.
        self._listed: set[float] = set()
        for word in (w for own in (*data.missing.values(), *data.levels.values()) for w in own):
            with suppress(ValueError):
                self._listed.add(float(word.replace(",", ".")))
        self.code = lru_cache(REMEMBERED)(self._code)
        self._unit = lru_cache(REMEMBERED)(self._read_unit)
        self._word = lru_cache(REMEMBERED)(self._read_word)

    def _code(self, code: str) -> Code:
        data = self.data
        units = [
            own for name, own in data.units.items() if is_named(code, as_event_or_static(name))
        ]
        if code.startswith(STATIC_PREFIX):
            is_category = code.removeprefix(STATIC_PREFIX) in map(header_key, data.categorical)
            return Code(False, False, is_category, units)
        billed = is_billed(code, data.billing_codes)
        return Code(is_named(code, data.ignore), billed, is_named(code, data.categorical), units)

    def unit(self, code: str, written: str | None, site: str | None) -> str | None:
        declared = (unit_at(own, site) for own in self.code(code).units)
        return (written and self._unit(written)) or next(filter(None, declared), None)

    def _read_unit(self, written: str) -> str | None:
        return read_units(pl.Series([written]), self.data.unit_names)[0]

    def is_plain(self, code: str, given: Any) -> bool:
        """Whether it is a number that means just what it says."""
        is_number = type(given) in (float, int) and -1e15 < given < 1e15
        return is_number and given not in self._listed and not self.code(code).categorical

    def read(self, code: str, given: Any) -> Reading:
        if (text := as_cell(given)) is None:
            return NOTHING
        if PLAIN.fullmatch(text) and self.is_plain(code, number := float(text)):
            return number, None
        return self._word(code, text)

    def _read_word(self, code: str, text: str) -> Reading:
        try:
            if code.startswith(STATIC_PREFIX):
                name = code.removeprefix(STATIC_PREFIX)
                columns = Columns(pl.DataFrame({name: [text]}), "The stay", self.data, {}, Ledger())
                ((_, read),) = static_values(columns, [name])
            else:
                read = event_values(pl.DataFrame({"code": [code], "value": [text]}), "", self.data)
        except AmbiguousInput:
            raise ValueError(
                f"In {text!r} the mark could be for decimals or for thousands. Give a number."
            ) from None
        except InputError:
            raise ValueError("It is a date, which is no input of this model.") from None
        return float(read["value"].to_numpy()[0]), read["category"][0]


def as_cell(given: Any) -> str | None:
    """As a file would hold it."""
    if isinstance(given, bool | np.bool_):
        return str(given).lower()
    if given is None or isinstance(given, str | date | numbers.Real | Decimal):
        text = "" if given is None or given != given else str(given).strip()
        if len(text) > LONGEST_TEXT:
            raise ValueError(f"It is over the limit of {LONGEST_TEXT:,} characters.")
        if text.encode(errors="replace").decode() == text:
            return text or None
    raise ValueError("It must be a number, text, true, false or null.")
