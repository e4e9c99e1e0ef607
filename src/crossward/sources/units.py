"""Converting between the units in which hospitals report one variable."""

import re

_PREFIXES = {"k": 1e3, "": 1.0, "d": 0.1, "c": 0.01, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12}
# Spelling to dimension and size. Spellings are lower case, since `mL` and `ml` are one unit.
_SIMPLE: dict[str, tuple[str, float]] = {
    **{
        prefix + base: (base, size)
        for base in ("g", "mol", "l", "m", "eq", "u")
        for prefix, size in _PREFIXES.items()
    },
    "lb": ("g", 453.59237),
    "lbs": ("g", 453.59237),
    "oz": ("g", 28.349523125),
    "in": ("m", 0.0254),
    "inch": ("m", 0.0254),
    "iu": ("u", 1.0),
    "mmhg": ("pa", 133.322387415),
    "cmh2o": ("pa", 98.0665),
    "kpa": ("pa", 1000.0),
    "s": ("s", 1.0),
    "sec": ("s", 1.0),
    "min": ("s", 60.0),
    "h": ("s", 3600.0),
    "hr": ("s", 3600.0),
    "day": ("s", 86400.0),
    "%": ("", 0.01),
    "fraction": ("", 1.0),
    "10^3": ("", 1e3),
    "10^6": ("", 1e6),
    "10^9": ("", 1e9),
    "10^12": ("", 1e12),
    "k": ("", 1e3),
    **dict.fromkeys(("", "beats", "breaths", "insp", "cells"), ("", 1.0)),
}
_SAME = {
    **dict.fromkeys(("c", "cel", "degc", "°c", "celsius", "deg.c", "℃"), "degc"),
    **dict.fromkeys(("f", "degf", "°f", "fahrenheit", "deg.f", "℉"), "degf"),
    "bpm": "/min",
    **dict.fromkeys(("unk", "n/a", "none", "ratio", "units", "ph", "inr", "1"), ""),
}
# Grams a mole, and charge, for analytes whose name is a word of the code.
_ANALYTES = {
    "creatinine": (113.12, 0),
    "glucose": (180.16, 0),
    "lactate": (90.08, 1),
    "bilirubin": (584.66, 0),
    "cholesterol": (386.65, 0),
    "haemoglobin": (16114.5, 0),
    "hemoglobin": (16114.5, 0),
    "bun": (28.014, 0),
    "calcium": (40.078, 2),
    "magnesium": (24.305, 2),
    "phosphate": (30.974, 0),
    "sodium": (22.99, 1),
    "potassium": (39.098, 1),
    "chloride": (35.45, 1),
    "bicarbonate": (61.017, 1),
}


def spelling(unit: str) -> str:
    """One spelling for each unit."""
    plain = re.sub(r"[\s\[\]]|\{.*?\}|_av|_us|_i\b", "", unit.lower()).replace("10*-3.eq", "meq")
    plain = re.sub(r"\b(mcl|mm3)\b", "ul", re.sub(r"^units?/", "u/", plain))
    plain = re.sub("[µμ]", "u", plain).replace("mcg", "ug").replace("10*", "10^")
    return _SAME.get(plain, plain)


def conversion(code: str, source: str, target: str) -> tuple[float, float] | None:
    """The factor and offset that turn `source` into `target`, or None if there are none."""
    source, target = spelling(source), spelling(target)
    if source == target or not source:
        return 1.0, 0.0
    if {source, target} == {"degc", "degf"}:
        return (1.8, 32.0) if source == "degc" else (1 / 1.8, -32 / 1.8)
    old, new = _measure(code, source), _measure(code, target)
    return (old[1] / new[1], 0.0) if old and new and old[0] == new[0] else None


def _measure(code: str, unit: str) -> tuple[list[str], float] | None:
    """The unit's dimensions and size. An amount of a known analyte is in moles."""
    parts = [_SIMPLE[part] for part in unit.split("/") if part in _SIMPLE]
    if len(parts) != unit.count("/") + 1:
        return None
    (dimension, size), *per = parts
    analytes = [_ANALYTES[word] for word in re.findall("[a-z]+", code.lower()) if word in _ANALYTES]
    if len(analytes) == 1:
        per_mole = dict(zip(("g", "eq"), analytes[0], strict=True)).get(dimension)
        if per_mole:
            dimension, size = "mol", size / per_mole
    for _, divisor in per:
        size /= divisor
    return [dimension, *(name for name, _ in per)], size
