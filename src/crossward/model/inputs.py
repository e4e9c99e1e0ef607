"""How a model's inputs were read from their files, so that new data are read the same way."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar

from crossward.cohort.levels import lists_patients
from crossward.data.column_types import TIMES
from crossward.data.dictionary import EDITION, Dictionary
from crossward.data.event_window import EventWindow
from crossward.data.formats.meds import already_derived
from crossward.data.operands import align_operands, convert_operands, operand_units
from crossward.data.parsing.names import find_column, header_key
from crossward.data.read import read_records
from crossward.data.records import Records
from crossward.data.settings import EVERY, ONLY_FOR, DataSettings, TimeUnit, words_of
from crossward.data.store import SpillPolicy
from crossward.errors import quoted
from crossward.settings import Settings

log = logging.getLogger(__name__)

D = TypeVar("D", bound=DataSettings)
AGE_IN_YEARS = ("fhir", "omop", "mimic4", "eicu", "physionet2012", "physionet2019")
OUTCOMES = ("died", "death_time")  # new data need not have them, even if the study maps them


class InputDefinitions(Settings):
    """The keys of `data` that give inputs their meaning. A new study adds to them."""

    static: tuple[str, ...]
    derive: dict[str, str]  # only what the static inputs need
    kinds: dict[str, str]
    categorical: tuple[str, ...]
    missing: dict[str, tuple[str, ...]]
    billing_codes: tuple[str, ...]
    stay: str | None = None
    source_units: dict[str, dict[str, str]] = {}  # data.units
    operand_units: dict[str, str] = {}  # in which `derive` reads its columns
    unit_names: dict[str, str] = {}
    levels: dict[str, dict[str, str]] = {}
    ignore: tuple[str, ...] = ()
    # `exact` is not carried, since it would let another hospital's unknown hours pass unasked.
    midnight: Literal["unknown"] | None = None
    dictionary_edition: int = EDITION
    time_unit: TimeUnit | None = None  # of the numbers in a record. Files state their own.

    @classmethod
    def of(cls, sources: Sequence[Records]) -> "InputDefinitions":
        def joined(key: str) -> tuple[str, ...]:
            return tuple(
                dict.fromkeys(n for records in sources for n in getattr(records.data, key))
            )

        derive = _agreed([r.columns.derivations(r.data.static) for r in sources])
        # One that lists patients mends these files, and must not travel with the model.
        derive = {
            n: sql
            for n, sql in derive.items()
            if not any(lists_patients(r.columns, n) for r in sources)
        }
        keys = tuple(f"data.derive.{name}/" for name in derive)
        kinds = {
            k: kind for r in sources for k, kind in r.columns.kinds.items() if k.startswith(keys)
        }
        # OMOP's midnight is the format's own, and the next hospital's files may be in another.
        unknown = all(r.data.midnight == "unknown" and r.data.format != "omop" for r in sources)
        time_units = {records.data.time_unit for records in sources}
        return cls(
            stay=sources[0].data.stay,
            time_unit=time_units.pop() if len(time_units) == 1 else None,
            static=joined("static"),
            derive=derive,
            kinds=kinds,
            categorical=joined("categorical"),
            billing_codes=joined("billing_codes"),
            ignore=tuple(n for n in joined("ignore") if all(n in r.data.ignore for r in sources)),
            source_units=_source_units(sources),
            operand_units={
                n: u
                for n, u in operand_units(sources).items()
                if any(k.endswith(f"/{n}") for k in kinds)
            },
            midnight="unknown" if unknown else None,
            **{
                key: _agreed([getattr(records.data, key) for records in sources])
                for key in ("missing", "unit_names", "levels")
            },
        )

    def extended(self, sources: Sequence[Records], known: Iterable[str]) -> "InputDefinitions":
        """With what these say of any variable that is not `known`. The rest describes only their files."""
        old = {*map(header_key, known), *self.static}

        def new_only(records: Records) -> Records:
            static = tuple(name for name in records.data.static if name not in self.static)
            return replace(records, data=records.data.model_copy(update={"static": static}))

        new, update = self.of(list(map(new_only, sources))), dict[str, Any]()
        for key in ("static", "categorical", "billing_codes", "ignore"):
            update[key] = tuple(
                dict.fromkeys(
                    getattr(self, key)
                    + tuple(n for n in getattr(new, key) if header_key(n) not in old)
                )
            )
        for key in ("derive", "kinds", "missing", "source_units", "operand_units", "levels"):
            update[key] = {
                n: v for n, v in getattr(new, key).items() if header_key(n) not in old
            } | getattr(self, key)
        return self.model_copy(update=update)

    def sources(self, name: str, within: tuple[str, ...] = ()) -> Iterator[str]:
        """The columns of the stays that a static input is read or derived from."""
        if name not in self.derive or name in within:
            yield name
            return
        prefix, sql = f"data.derive.{name}/", self.derive[name]
        operands = [key.removeprefix(prefix) for key in self.kinds if key.startswith(prefix)]
        for operand in operands or [header_key(sql)]:  # with no expression, it renames a column
            yield from self.sources(operand, (*within, name))

    @property
    def times(self) -> set[str]:
        """The columns that expressions read as times."""
        return {key.rpartition("/")[2] for key, kind in self.kinds.items() if kind in TIMES}

    def applied_to(self, data: D, *, outcomes: bool = False, more: bool = False) -> D:
        """`data` says where the files are and how they are written. The model says the rest."""
        theirs = {header_key(name): sql for name, sql in data.derive.items()}
        if differing := [name for name, sql in self.derive.items() if theirs.get(name, sql) != sql]:
            log.warning(f"The model keeps its own definition of {quoted(differing)}.")
        stored = already_derived(data.path) if data.format == "meds" else {}
        missing = {
            name: (*self.missing.get(name, ()), *data.missing.get(name, ()))
            for name in self.missing | data.missing
        }
        source_units = self.source_units
        if data.format in AGE_IN_YEARS:
            source_units = {
                n: {EVERY: "years"} if header_key(n) == "age" else u
                for n, u in source_units.items()
            }
        update = {
            "columns": {
                ours: name
                for ours, name in data.columns.items()
                if outcomes or ours not in OUTCOMES
            },
            "derive": theirs | {n: sql for n, sql in self.derive.items() if stored.get(n) != sql},
            "stay": data.stay or (self.stay if data.format in ONLY_FOR["stay"] else None),
            "categorical": (
                *self.categorical,
                *(n for n in data.categorical if more and header_key(n) not in self.static),
            ),
            "missing": missing,
            "billing_codes": (*self.billing_codes, *data.billing_codes),
            "ignore": (*self.ignore, *data.ignore),
            # The first unit that is given for a value holds.
            "units": data.units
            | {
                name: units | data.units.get(name, {})
                for name, units in source_units.items()
                if EVERY not in data.units.get(name, {})
            },
            "unit_names": self.unit_names | data.unit_names,
            "levels": {n: v for n, v in self.levels.items() if not find_column(data.levels, n)}
            | data.levels,
            "midnight": data.midnight or self.midnight,
        }
        names = words_of(" ".join([*self.static, *self.derive.values()]))
        return data.model_copy(update=update).within(
            data.accept, data.mentioned and data.mentioned + names
        )

    def read(
        self,
        data: DataSettings,
        window: EventWindow | None,
        spill: SpillPolicy | None = None,
        *,
        outcomes: bool = False,
        more: bool = False,
    ) -> Records:
        """With `more`, the static inputs that only `data` names are read too."""
        applied = self.applied_to(data, outcomes=outcomes, more=more)
        dictionary = Dictionary(self.dictionary_edition)
        records = read_records(applied, window, self.kinds, spill, dictionary)
        align_operands([records])
        for name in self.derive:
            convert_operands(records, f"data.derive.{name}", self.operand_units)
        present = tuple(name for name in self.static if records.columns.is_available(name))
        if absent := [name for name in self.static if name not in present]:
            log.warning(
                f"{records.columns.where} lacks the columns for {quoted(absent)}, so the model runs "
                "without them. If you have them under other names, add them in data.derive."
            )
        present += tuple(name for name in records.data.static if more and name not in self.static)
        return replace(records, data=records.data.model_copy(update={"static": present}))


def _agreed(by_source: list[dict[str, Any]]) -> dict[str, Any]:
    """What differs between sources describes their files, not the model's inputs."""
    first, *others = by_source
    return {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}


def _source_units(sources: Sequence[Records]) -> dict[str, dict[str, str]]:
    """A unit that only some sources declare is kept for their own sites."""
    shared, own = _agreed([records.data.units for records in sources]), dict[str, dict[str, str]]()
    for records in sources:
        for name in records.data.units.keys() - shared.keys():
            units, sites = (
                records.data.units[name],
                records.stays["site"].drop_nulls().unique().sort(),
            )
            stated = {site: units.get(site, units.get(EVERY)) for site in sites}
            own.setdefault(name, {}).update({site: unit for site, unit in stated.items() if unit})
    return shared | dict(sorted(own.items()))
