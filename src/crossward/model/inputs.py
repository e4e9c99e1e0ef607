"""How a model's inputs were defined, so that new data are read the same way."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from crossward.cohort.build import Cohort
from crossward.errors import quoted
from crossward.features.vocabulary import Vocabulary
from crossward.settings import Settings
from crossward.sources.events import Reach
from crossward.sources.names import header_key
from crossward.sources.overflow import Room
from crossward.sources.read import read_records
from crossward.sources.records import Records
from crossward.sources.settings import ONLY_FOR, DataSettings

log = logging.getLogger(__name__)

OUTCOMES = ("died", "death_time")  # new data need not have them, even if the study maps them


class InputDefinitions(Settings):
    static: tuple[str, ...]
    derive: dict[str, str]  # only what the static inputs need
    kinds: dict[str, str]
    categorical: tuple[str, ...]
    missing: dict[str, tuple[str, ...]]
    billing_codes: tuple[str, ...]
    units: dict[str, str]
    stay: str | None = None

    @classmethod
    def of(
        cls, sources: Sequence[Records], cohort: Cohort, vocabulary: Vocabulary
    ) -> "InputDefinitions":
        def joined(key: str) -> tuple[str, ...]:
            return tuple(
                dict.fromkeys(n for records in sources for n in getattr(records.data, key))
            )

        def agreed(by_source: list[dict]) -> dict:
            """What differs between sources describes their files, not the model's inputs."""
            first, *others = by_source
            return {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}

        derive = agreed([r.columns.derivations(r.data.static) for r in sources])
        keys = tuple(f"data.derive.{name}/" for name in derive)
        return cls(
            stay=sources[0].data.stay,
            static=joined("static"),
            derive=derive,
            kinds={key: kind for key, kind in cohort.kinds.items() if key.startswith(keys)},
            categorical=joined("categorical"),
            missing=agreed([records.data.missing for records in sources]),
            billing_codes=joined("billing_codes"),
            units={code: cohort.units[code] for code in vocabulary.codes if code in cohort.units},
        )

    def read(
        self, data: DataSettings, reach: Reach, room: Room | None = None, *, outcomes: bool = False
    ) -> Records:
        """`data` says where the files are and how they are written. The model says the rest."""
        theirs = {header_key(name): sql for name, sql in data.derive.items()}
        if differing := [name for name, sql in self.derive.items() if theirs.get(name, sql) != sql]:
            log.warning(f"The model keeps its own definition of {quoted(differing)}.")
        update = {
            "columns": {
                ours: name
                for ours, name in data.columns.items()
                if outcomes or ours not in OUTCOMES
            },
            "derive": theirs | self.derive,
            "stay": data.stay or (self.stay if data.format in ONLY_FOR["stay"] else None),
            "categorical": self.categorical,
            "missing": self.missing | data.missing,
            "billing_codes": (*self.billing_codes, *data.billing_codes),
        }
        records = read_records(data.model_copy(update=update), reach, self.kinds, room)
        present = tuple(name for name in self.static if records.columns.is_available(name))
        if absent := [name for name in self.static if name not in present]:
            log.warning(
                f"{records.columns.where} lacks the columns for {quoted(absent)}, so the model runs "
                "without them. If you have them under other names, add them in data.derive."
            )
        return replace(records, data=records.data.model_copy(update={"static": present}))
