"""The values that a model has seen the like of."""

from crossward.data import dictionary
from crossward.data.parsing.units import conversion
from crossward.data.schema import name_of

WELL_KNOWN = 50  # training subjects; the range of fewer says little


def usual_range(code: str, quantiles: list[float], unit: str) -> tuple[float, float]:
    """The range in training, and as much again on each side, or a third of its lowest value.

    It ends sooner where the training median would lie in another of the variable's units.
    """
    lowest, median, highest = quantiles[0], quantiles[len(quantiles) // 2], quantiles[-1]
    width = highest - lowest
    low = max(lowest - width, lowest / 3) if lowest >= 0 else lowest - width
    high = highest + width
    entry = dictionary.entry(name_of(code))
    for other in entry.units if entry and unit else ():
        factor, offset = (entry and conversion(entry.name, unit, other)) or (1, 0)
        if (mistaken := factor * median + offset) > highest:
            high = min(high, max(mistaken * 2 / 3, highest + width / 4))
    return low, high
