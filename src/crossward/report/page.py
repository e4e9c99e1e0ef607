"""Filling the report's templates."""

from typing import Any

import jinja2

from crossward.experiment.verdict import SEED_NOISE, difference, exceeds_noise
from crossward.methods.registry import TITLES
from crossward.report import figures, network_figures
from crossward.report.paper_tables import paper_tables
from crossward.report.style import Results, svg
from crossward.settings import FEW, SMALL

FIGURES = (
    figures.forest,
    figures.calibration,
    network_figures.probes,
    network_figures.embedding_map,
    network_figures.training_curves,
)


def render_report(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("crossward.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count=_count, figure=_figure, percent="{:.0%}".format)
    return environment.get_template("report.html").render(
        results,
        split=results["verdict"]["split"],
        figures={draw.__name__: svg(draw, results) for draw in FIGURES},
        tables=paper_tables(results),
        comparisons=_comparisons(results),
        training=_training(results),
        titles=TITLES,
        exceeds_noise=exceeds_noise,
        few=FEW,
        small=SMALL,
        seed_noise=SEED_NOISE,
        most_curves=figures.MOST_CALIBRATION_METHODS,
        most_panels=figures.MOST_CALIBRATION_PANELS,
    )


def _count(count: int | None) -> str:
    return f"fewer than {FEW}" if count is None else f"{count:,}"


def _figure(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "undefined"
    return f"{value:{'+' if signed else ''}z.3f}".replace("-", "−")


def _comparisons(results: Results) -> list[tuple[str, str, dict[str, Any]]]:
    """Every pair among a few methods. Among many, the first against each of the others."""
    split, methods = results["verdict"]["split"], list(results["scores"])
    firsts = methods if len(methods) <= 4 else methods[:1]
    return [
        (first, second, difference(results, first, second, split))
        for position, first in enumerate(firsts if split else [])
        for second in methods[position + 1 :]
    ]


def _training(results: Results) -> dict[str, dict[str, Any]]:
    """For each neural method: its size, and the mean share of steps in which each penalty acted."""
    described = {}
    for method in results["scores"]:
        fits = [fit for fit in results["fits"] if fit["method"] == method and "acted" in fit]
        if fits:
            names = dict.fromkeys(name for fit in fits for name in fit["acted"])
            acted = {n: sum(fit["acted"].get(n, 0) for fit in fits) / len(fits) for n in names}
            described[method] = {
                "parameters": max(fit["parameters"] for fit in fits),
                "acted": acted,
            }
    return described
