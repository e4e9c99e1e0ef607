"""The `data` section of a study file: one source of records."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PrivateAttr,
    Tag,
    field_validator,
    model_validator,
)

from crossward.errors import suggest
from crossward.settings import Names, Settings, as_list

TimeUnit = Literal["minutes", "hours", "days", "weeks", "months", "years"]
EVERY = "*"
STAY_COLUMNS = ("subject_id", "stay_id", "site", "start", "end", "died", "death_time")
EVENT_COLUMNS = ("subject_id", "stay_id", "time", "result_time", "code", "value", "unit")
RECORDING_COLUMNS = (
    *("subject_id", "stay_id", "time", "kind", "modality", "path", "text", "channels", "rate"),
)
BILLING_CODES = (
    *("ICD*", "DIAGNOSIS*", "PROCEDURE//ICD*", "HCPCS*", "CPT/*", "CPT4*"),
    *("DRG*", "MS-DRG*", "MS_DRG*", "MSDRG*", "APR-DRG*", "APR_DRG*", "APRDRG*"),
)
ONLY_FOR = {
    **dict.fromkeys(("stays", "events", "recordings"), ("tables",)),
    "stay": ("meds", "omop", "fhir", "mimic4", "eicu"),
    "visits": ("omop", "fhir"),
    "stay_codes": ("meds",),
    "database": ("tables", "omop", "mimic4", "eicu"),
}


def _for_every(given: Any) -> Any:
    return given if isinstance(given, dict) else {EVERY: given}


def _as_files(given: Any) -> Any:
    return [{"file": item} if isinstance(item, str | Path) else item for item in as_list(given)]


def _check_targets(columns: dict[str, str]) -> dict[str, str]:
    targets = {*STAY_COLUMNS, *EVENT_COLUMNS, *RECORDING_COLUMNS}
    for name in columns:
        if name not in targets:
            raise ValueError(
                f"{name!r} is not one of crossward's columns. Write `our name: your name`, as in "
                f"`subject_id: patient_nbr`. {suggest(name, targets)}"
            )
    return columns


def _as_wide(given: Any) -> Any:
    return given if isinstance(given, dict) else {name: {} for name in as_list(given)}


class Source(Settings):
    """A file, or in a database a table or a `query`."""

    file: str = ""
    query: str | None = None

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if bool(self.file) == bool(self.query):
            raise ValueError("give either `file` or `query`")
        return self


Stays = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[Source, Tag("<source>")],
    Discriminator(lambda given: "<source>" if isinstance(given, dict | Source) else "<name>"),
]


class TableFile(Source):
    columns: dict[str, str] = {}

    _targets = field_validator("columns")(_check_targets)


def _as_pairs(given: Any) -> Any:
    return given if isinstance(given, dict) else {name: name for name in as_list(given)}


class JoinedFile(Source):
    # From each key's name in the stays to its name in this file.
    by: Annotated[dict[str, str], BeforeValidator(_as_pairs)] = Field(min_length=1)


class WideColumn(Settings):
    value: str | None = None  # by default the column that has the variable's name
    time: str | None = None  # by default the table's `time`
    unit: str | None = None


class EventFile(TableFile):
    wide: Annotated[dict[str, WideColumn], BeforeValidator(_as_wide)] = {}


class RecordingFile(TableFile):
    """`kind`, `name`, `channels` and `rate` stand in for columns that the table lacks."""

    kind: Literal["signal", "image", "text"] | None = None
    name: str | None = None
    channels: Names = ()
    rate: float | None = Field(None, gt=0)
    pattern: str = Field("{}", pattern=r"\{\}")  # the path, with {} for the cell
    at_start: bool = False


def words_of(text: str) -> str:
    """One name is part of a text if its words are."""
    return " " + " ".join(re.findall(r"[^\W_]+", text.casefold())) + " "


def no_url(given: Any) -> Any:
    """No message may repeat one, since it may hold a password."""
    if re.search(r"(?i)^[a-z][\w+]+:/|\b(pwd|password|driver)\s*=", str(given)):
        raise ValueError(
            "a URL does not belong here. Put it in an environment variable, and name that, as in "
            "`database: {url_from: WAREHOUSE_URL}`"
        )
    return given


class DatabaseSettings(Settings):
    url_from: Annotated[str, BeforeValidator(no_url)] | None = None  # an environment variable
    schemas: Names = Field((), alias="schema")


class DataSettings(Settings):
    format: Literal[
        "tables", "meds", "omop", "fhir", "mimic4", "eicu", "physionet2012", "physionet2019"
    ] = "tables"
    path: Annotated[Path, BeforeValidator(no_url)]
    database: DatabaseSettings | None = None
    name: str | None = None
    stays: Stays | None = None
    events: Annotated[tuple[EventFile, ...], BeforeValidator(_as_files)] | None = None
    recordings: Annotated[tuple[RecordingFile, ...], BeforeValidator(_as_files)] | None = None
    join: Annotated[tuple[JoinedFile, ...], BeforeValidator(as_list)] = ()
    stay: Literal["hospital", "icu"] | None = None
    visits: Names = ()
    stay_codes: tuple[str, str] | None = None
    codes: dict[str, str] | Path = {}
    only: Names = ()
    static: Names = ()
    columns: dict[str, str] = {}
    derive: dict[str, str] = {}
    categorical: Names = ()
    missing: Annotated[dict[str, Names], BeforeValidator(_for_every)] = {}
    units: dict[str, Annotated[dict[str, str], BeforeValidator(_for_every)]] = {}
    unit_names: dict[str, str] = {}
    levels: dict[str, dict[str, str]] = {}
    ignore: Names = ()
    billing_codes: Names = BILLING_CODES
    order_by: str | None = None
    follow_up_end: str | None = None
    time_unit: TimeUnit | None = None
    time_origin: Literal["stay", "shared"] | None = None
    midnight: Literal["exact", "unknown"] | None = None
    timezone: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None
    dates_shifted: bool = False
    _accept: tuple[str, ...] = PrivateAttr(())  # the study's own `accept`
    _mentioned: str | None = PrivateAttr(None)

    _targets = field_validator("columns")(_check_targets)

    @model_validator(mode="before")
    @classmethod
    def _a_server_needs_no_path(cls, given: Any) -> Any:
        """Any other files are then beside the study file."""
        if not isinstance(given, dict) or not (database := given.get("database")):
            return given
        if isinstance(database, str):
            no_url(database)
        return {"path": "."} | given

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        if zone is not None and zone not in (zones := available_timezones()):
            raise ValueError(f"{zone!r} is not a time zone. {suggest(zone, zones)}")
        return zone

    @model_validator(mode="after")
    def _keys_suit_the_format(self) -> Self:
        for key, formats in ONLY_FOR.items():
            if getattr(self, key) and self.format not in formats:
                raise ValueError(
                    f"{key} is for the format {' or '.join(formats)}, not {self.format}. Remove it"
                )
        return self

    @property
    def queries(self) -> list[str]:
        sources = [self.stays, *(self.events or ()), *(self.recordings or ()), *self.join]
        return [own.query for own in sources if isinstance(own, Source) and own.query]

    @property
    def accept(self) -> tuple[str, ...]:
        return self._accept

    @property
    def mentioned(self) -> str | None:
        """The `words_of` the whole study, among which is every column that it uses. None is unknown."""
        return self._mentioned

    def within(self, accept: tuple[str, ...], mentioned: str | None) -> Self:
        copy = self.model_copy()
        copy._accept, copy._mentioned = accept, mentioned
        return copy

    @property
    def place(self) -> str:
        """How a message names it."""
        return f"${url}" if (url := self.database and self.database.url_from) else str(self.path)

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path.is_file() else self.path

    @property
    def title(self) -> str:
        if self.database and self.database.url_from:
            return self.name or next(iter(self.database.schemas), "database")
        return self.name or self.path.resolve().name.split(".")[0]

    def sentinels(self, name: str) -> list[str]:
        """What stands for a missing value in this column or event code."""
        keys = (EVERY, name.casefold())
        return [s for key, listed in self.missing.items() if key.casefold() in keys for s in listed]
