"""Stopping on a finding, unless the study file accepts it."""

from collections.abc import Iterable

from crossward.audit.unit_clashes import Clash, clashes_between_sites
from crossward.cohort.examples import STATIC_PREFIX, Examples
from crossward.errors import InputError
from crossward.sources.names import header_key

LEAK_AUROC = 0.98


def audit(examples: Examples, leaks: dict[str, float], accept: Iterable[str]) -> list[str]:
    """The findings that the study accepts, for the report. Any other stops the study."""
    accepted = []
    for code, auroc in leaks.items():
        if auroc < LEAK_AUROC:
            continue
        finding = f"{_name(code)!r} alone almost equals the label (AUROC {auroc:.3f})"
        remedy = "It is a likely leak: remove it from data.static, or list its code in data.ignore."
        accepted.append(_stop_unless_accepted(code, finding, remedy, accept))
    return accepted + stop_on_clashes(clashes_between_sites(examples), accept)


def stop_on_clashes(clashes: Iterable[Clash], accept: Iterable[str]) -> list[str]:
    accepted = []
    for clash in clashes:
        name = _name(clash.code)
        finding = (
            f"{name!r} has a median of {clash.median:.4g} {clash.site} and "
            f"{clash.reference_median:.4g} {clash.reference}, which looks like {clash.cause}"
        )
        remedy = f"State each site's unit in data.units, as in `{name}: {{site: unit, '*': unit}}`."
        accepted.append(_stop_unless_accepted(clash.code, finding, remedy, accept))
    return accepted


def _stop_unless_accepted(code: str, finding: str, remedy: str, accept: Iterable[str]) -> str:
    if header_key(_name(code)) not in map(header_key, accept):
        raise InputError(f"{finding}. {remedy} If it is real, add `accept: [{_name(code)}]`.")
    return f"{finding}. The study file accepts this."


def _name(code: str) -> str:
    return code.removeprefix(STATIC_PREFIX)
