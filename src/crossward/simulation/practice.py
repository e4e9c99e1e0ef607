"""The record x ~ p(x | z, c): what each hospital measures, orders and codes."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from crossward.simulation.settings import Simulation


class Variable(NamedTuple):
    """A value is `typical` plus `spread` for each unit of its organ's illness, or a ratio if `log`."""

    organ: str
    typical: float
    spread: float
    unit: str
    a_day: float
    decimals: int = 0
    log: bool = False
    limits: tuple[float, float] = (0.0, np.inf)


VARIABLES = {
    "heart_rate": Variable("circulation", 86, 13, "/min", 4),
    "systolic_pressure": Variable("circulation", 122, -15, "mmHg", 4, limits=(40, 260)),
    "respiratory_rate": Variable("breathing", 18, 0.18, "/min", 3, log=True),
    "oxygen_saturation": Variable("breathing", 95.5, -2, "%", 3, limits=(50, 100)),
    "temperature": Variable("infection", 37.1, 0.55, "degC", 3, 1),
    "glasgow_coma_scale": Variable("brain", 14, -1.6, "", 1.5, limits=(3, 15)),
    "lactate": Variable("circulation", 1.5, 0.4, "mmol/L", 0.6, 1, log=True),
    "creatinine": Variable("kidneys", 1.05, 0.4, "mg/dL", 1, 2, log=True),
    "bun": Variable("kidneys", 20, 0.45, "mg/dL", 1, log=True),
    "white_cells": Variable("infection", 9.5, 0.32, "10^9/L", 1, 1, log=True),
    "c_reactive_protein": Variable("infection", 30, 0.7, "mg/L", 0.5, log=True),
    "platelets": Variable("infection", 220, -0.25, "10^9/L", 1, log=True),
}
ORDERS = (
    *("blood_culture", "chest_xray", "blood_gas", "ecg"),
    *("ct_head", "fluid_bolus", "specialist_review", "urinary_catheter"),
)
DIAGNOSES = {
    "heart_failure": "circulation",
    "pneumonia": "breathing",
    "kidney_injury": "kidneys",
    "sepsis": "infection",
    "delirium": "brain",
    "malnutrition": "frailty",
}
EVENT_SCHEMA = pl.Schema(
    {
        "stay": pl.UInt32,
        "hour": pl.Float64,
        "code": pl.String,
        "value": pl.Float64,
        "unit": pl.String,
    }
)


class Hospitals:
    """Each hospital's habits are drawn once and scaled by the dials."""

    def __init__(self, stays: pl.DataFrame, settings: Simulation) -> None:
        self.stays, self.settings = stays, settings
        self.site, self.impression = stays["site"].to_numpy(), stays["impression"].to_numpy()
        # Separate streams, so that turning a dial scales the same habits.
        self.habits = np.random.default_rng([settings.seed, 1])
        self.random = np.random.default_rng([settings.seed, 2])

    def comorbidities(self) -> np.ndarray:
        """How many are coded on admission."""
        habit = self._habit(self.settings.coding, 0.4)
        return self.random.poisson(np.exp(0.6 + 0.3 * self.stays["frailty"].to_numpy() + habit))

    def events(self) -> pl.DataFrame:
        parts = [self._measurements(code, variable) for code, variable in VARIABLES.items()]
        parts += [self._orders(name) for name in ORDERS]
        parts += [self._diagnoses(name, organ) for name, organ in DIAGNOSES.items()]
        parts.append(
            self.stays.drop_nulls("crisis_at").select("stay", hour="crisis_at", code="crisis")
        )
        return pl.concat([EVENT_SCHEMA.to_frame(), *parts], how="diagonal_relaxed")

    def _habit(self, dial: float, spread: float) -> np.ndarray:
        """For each stay, its hospital's draw."""
        drawn = self.habits.normal(0, spread, self.settings.hospitals)
        return self.settings.practice * dial * drawn[self.site]

    def _times(self, a_day: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hours = self.stays["hours"].to_numpy()
        counts = self.random.poisson(np.minimum(a_day, 48) * hours / 24)
        stay = np.repeat(np.arange(len(hours)), counts)
        return stay, hours[stay] * self.random.random(len(stay))

    def _measurements(self, code: str, variable: Variable) -> pl.DataFrame:
        dial = self.settings.measuring
        # Everywhere the sick are measured a little more. By how much is a habit.
        rate = np.exp(self._habit(dial, 0.4) + (0.1 + self._habit(dial, 0.25)) * self.impression)
        unused = self.habits.random(self.settings.hospitals) < 0.2 * self.settings.practice * dial
        stay, hour = self._times(
            variable.a_day * rate * ~(unused[self.site] & (variable.a_day < 1))
        )
        course = 0.5 * self.stays["trend"].to_numpy()[stay] * (np.minimum(hour, 48) - 12) / 24
        level = self.stays[variable.organ].to_numpy()[stay] + course
        level += (
            0.9 * self.random.normal(size=len(stay)) + self._habit(self.settings.offsets, 0.4)[stay]
        )
        change = variable.spread * level
        value = variable.typical * np.exp(change) if variable.log else variable.typical + change
        value = value.clip(*variable.limits).round(variable.decimals)
        events = pl.DataFrame({"stay": stay, "hour": hour, "value": value})
        return events.with_columns(code=pl.lit(code), unit=pl.lit(variable.unit or None, pl.String))

    def _orders(self, name: str) -> pl.DataFrame:
        dial = self.settings.ordering
        stay, hour = self._times(
            np.exp(-0.3 + self._habit(dial, 0.6) + self._habit(dial, 0.5) * self.impression)
        )
        return pl.DataFrame({"stay": stay, "hour": hour}).with_columns(
            code=pl.lit(f"ORDER//{name}")
        )

    def _diagnoses(self, name: str, organ: str) -> pl.DataFrame:
        """Billing codes, which have no time."""
        dial = self.settings.coding
        habit = self._habit(dial, 0.8) + self._habit(dial, 0.7) * self.impression
        coded = self.random.random(len(habit)) < expit(-1.5 + self.stays[organ].to_numpy() + habit)
        return self.stays.filter(coded).select("stay", code=pl.lit(f"DIAGNOSIS//{name}"))
