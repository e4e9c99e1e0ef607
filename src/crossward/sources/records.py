"""What every reader gives, and what the rest of crossward reads."""

from dataclasses import dataclass, field

import polars as pl

from crossward.sources.columns import Columns
from crossward.sources.settings import DataSettings


@dataclass(frozen=True)
class Tables:
    """A reader's result: cells as the files hold them. Event tables use our column names."""

    stays: pl.DataFrame
    where: str
    events: dict[str, pl.DataFrame] = field(default_factory=dict)
    time_unit: str | None = None  # when the format fixes it
    outcome_columns: tuple[str, ...] = ()  # known only after the stay, so never features
    recordings: dict[str, pl.DataFrame] = field(default_factory=dict)


@dataclass(frozen=True)
class Records:
    """One source, with ids as text and times in microseconds.

    `stays` has stay (its position), subject (a number), subject_id, stay_id, site, start, end and
    order (among the subject's stays). `events` has subject, stay (null if the file does not say),
    time (null if it has none), code, value, category and unit. `recordings` begins the same way.
    """

    data: DataSettings
    stays: pl.DataFrame
    columns: Columns
    events: pl.DataFrame | None
    recordings: pl.DataFrame | None
    outcome_columns: tuple[str, ...]

    @property
    def has_end(self) -> bool:
        return self.columns.has("end")

    @property
    def is_timed(self) -> bool:
        """Whether any input has a time, so that a prediction needs one too."""
        recordings = self.recordings
        return self.events is not None or (
            recordings is not None and recordings["time"].count() > 0
        )

    @property
    def shares_clock(self) -> bool:
        """Whether times from different stays of a subject can be compared."""
        return self.columns.dated or self.stays["start"].n_unique() > 1
