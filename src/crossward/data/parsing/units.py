"""Units as hospitals write them, parsed by their grammar: numbers, prefixes, atoms and powers.

General libraries for units read `mm Hg` as a length times a mass and `K/uL` as kelvins, and need the
right letter case. Laboratories keep to none of that, and UCUM's own forms are only some of theirs.
"""

import html
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

_PREFIXES = {
    **{"": 1.0, "k": 1e3, "h": 100.0, "d": 0.1, "c": 0.01, "m": 1e-3, "u": 1e-6, "mc": 1e-6},
    **{"n": 1e-9, "p": 1e-12, "f": 1e-15, "kilo": 1e3, "deci": 0.1, "centi": 0.01},
    **{"milli": 1e-3, "micro": 1e-6, "nano": 1e-9, "pico": 1e-12, "femto": 1e-15},
}
# Spellings, then the dimension and the size. All are lower case, since `mL` and `ml` are one unit.
_WITH_PREFIXES = {
    "g gm gram gramme": ("g", 1.0),
    "mol mole": ("mol", 1.0),
    "l liter litre": ("l", 1.0),
    "m meter metre": ("m", 1.0),
    "eq val equivalent": ("eq", 1.0),
    "u iu unit": ("u", 1.0),
    "kat": ("u", 6e7),
    "osm osmol": ("osm", 1.0),
    "pa pascal": ("pa", 1.0),
    "s sec second": ("s", 1.0),
}
_WITHOUT_PREFIXES = {
    "lb pound": ("g", 453.59237),
    "oz ounce": ("g", 28.349523125),
    "in inch inches": ("m", 0.0254),
    "ft foot feet": ("m", 0.3048),
    "cmm cumm mm3": ("l", 1e-6),
    "cc cm3": ("l", 1e-3),
    "mmhg torr": ("pa", 133.322387415),
    "cmh2o": ("pa", 98.0665),
    "min minute": ("s", 60.0),
    "h hr hour": ("s", 3600.0),
    "d day": ("s", 86400.0),
    "wk week": ("s", 604800.0),
    "mo month": ("s", 2629800.0),
    "a y yr year": ("s", 31557600.0),
    "% percent pct": ("", 0.01),
    "k thou thous thsd thousand": ("", 1e3),
    "mio mil mill million": ("", 1e6),
    "gpt giga billion": ("", 1e9),
    "# fraction ratio beat breath br insp resp cell count": ("", 1.0),
}
_ATOMS = {
    prefix + name + plural: (dimension, size * factor)
    for plural in ("s", "")
    for atoms, prefixes in ((_WITH_PREFIXES, _PREFIXES), (_WITHOUT_PREFIXES, {"": 1.0}))
    for names, (dimension, size) in atoms.items()
    for name in names.split()
    for prefix, factor in prefixes.items()
}
_TERM = re.compile(
    r"(?P<join>[/.* ]?)(?:x?(?:10[\^e]|1?e)\+?(?P<tens>-?\d+)|x?(?P<number>\d+(?:\.\d+)?))?"
    r"(?:(?P<atom>mm3|cm3|cmh2o|[a-z%#]+)(?:\^?(?P<power>-?\d))?)?"
)
_SAME = {
    **dict.fromkeys(("c", "cel", "degc", "°c", "celsius", "deg.c", "℃"), "degc"),
    **dict.fromkeys(("f", "degf", "°f", "fahrenheit", "deg.f", "℉"), "degf"),
    "bpm": "/min",
    **dict.fromkeys(("unk", "unknown", "n/a", "none", "-", "ph", "inr"), ""),
}
_REWRITES = (
    (r"\{.*?\}|[\[\]]|_av|_us|_i\b", ""),
    (r"10\*+(?=[-+]?\d)", "10^"),
    (r"\s*(/|\bper\b)\s*", "/"),
    (r"(?<=x) (?=\d)|(?<=\d) (?=x)|(?<=\d),(?=\d{3})|(?<=[cm]m) (?=hg|h2o)|(?<=cu)[. ]+(?=mm)", ""),
    (r"mm\^3", "mm3"),
    (r"(?<=g) ?%", "/dl"),
    (r"^bpm$", "/min"),
    (r"^m(?=/(ul|mcl|mm3|cmm|cumm)$)", "million"),
    (r"/\((.*?)\)", lambda match: "/" + re.sub(r"[.* ](?!\d)", "/", match[1])),
)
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


class Measure(NamedTuple):
    """Dimensions do not cancel, since mmol/mol of HbA1c is no multiple of its %."""

    size: float
    above: tuple[str, ...]
    below: tuple[str, ...]


@lru_cache(maxsize=4096)
def spelling(unit: str) -> str:
    """A unit without its case, spaces and annotations. It is empty if no unit is stated."""
    plain = re.sub(r"[\s\[\]]|\{.*?\}|_av|_us|_i\b", "", unit.lower()).replace("10*-3.eq", "meq")
    plain = re.sub(r"\b(mcl|mm3)\b", "ul", re.sub(r"^units?/", "u/", plain))
    plain = re.sub("[µμ]", "u", plain).replace("mcg", "ug").replace("10*", "10^")
    scale = re.sub(r"^(deg(rees?)?\.?|[°º])(?=[cf])", "", plain)
    return _SAME.get(scale, _SAME.get(plain, plain))


@lru_cache(maxsize=4096)
def conversion(code: str, source: str, target: str) -> tuple[float, float] | None:
    """The factor and offset that turn `source` into `target`, or None if there are none."""
    source, target = html.unescape(source), html.unescape(target)  # eICU has `&#176;C`
    spelt = spelling(source), spelling(target)
    if spelt[0] == spelt[1] or not spelt[0]:
        return 1.0, 0.0
    if spelt[1] == "unitless":
        return (1.0, 0.0) if spelt[0] in ("1", "ratio", "u", "unit", "units", "phunits") else None
    if set(spelt) == {"degc", "degf"}:
        return (1.8, 32.0) if spelt[0] == "degc" else (1 / 1.8, -32 / 1.8)
    old, new = _measure(source), _measure(target)
    if not old or not new:
        return None
    if new[1:] == ((), ("l",)) and source.strip() == "G/L":  # giga, for a count of cells
        old = Measure(1e9, (), ("l",))
    old, new = _in_moles(code, old), _in_moles(code, new)
    return (float(f"{old.size / new.size:.12g}"), 0.0) if old[1:] == new[1:] else None


@lru_cache(maxsize=4096)
def _measure(unit: str) -> Measure | None:
    text = re.sub("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"^\g<0>", unit.strip())
    text = unicodedata.normalize("NFKC", text).translate(str.maketrans("μ×·−", "ux.-"))
    text = re.sub(r"^([mun])M$", r"\1mol/L", text).lower()
    for pattern, plain in _REWRITES:
        text = re.sub(pattern, plain, text).strip()
    size, above, below, position, sign = 1.0, list[str](), list[str](), 0, 1
    while position < len(text):
        term = _TERM.match(text, position)
        if not term or term.end() == position or (term["atom"] or "#") not in _ATOMS:
            return None
        position, (dimension, factor) = term.end(), _ATOMS[term["atom"] or "#"]
        # As in `mg/24 h`, a space does not end what a stroke divides by.
        sign = -1 if term["join"] == "/" else sign if term["join"] == " " else 1
        power = int(term["power"] or 1)
        number = float(term["number"] or f"1e{term['tens'] or 0}") * factor**power
        if not 1e-99 < number < 1e99:
            return None
        size *= number**sign
        (above if sign * power > 0 else below).extend([dimension] * abs(power) * bool(dimension))
    if above == below == ["l"]:  # a haematocrit
        return Measure(size, (), ())
    return Measure(size, tuple(sorted(above)), tuple(sorted(below)))


def _in_moles(code: str, measure: Measure) -> Measure:
    analytes = [_ANALYTES[word] for word in re.findall("[a-z]+", code.lower()) if word in _ANALYTES]
    if len(analytes) != 1:
        return measure
    per_mole = dict(zip(("g", "eq"), analytes[0], strict=True)).get(".".join(measure.above))
    return Measure(measure.size / per_mole, ("mol",), measure.below) if per_mole else measure
