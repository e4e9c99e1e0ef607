"""The figures about scores: by site, and calibration."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from crossward.report.style import WIDTH, Results, look, method_legend, panels, short

MOST_CALIBRATION_PANELS = 12
MOST_CALIBRATION_METHODS = 6


def forest(results: Results) -> Figure | None:
    if not (split := results["verdict"]["split"]):
        return None
    scores, sites = results["scores"], results["cohort"]["sites"]
    shown = next(iter(scores.values()))[split]["sites"]
    rows = [(_site_label(name, sites[name]), name) for name in shown]
    if len(rows) > 1:
        rows.append(("Mean over sites", None))
    figure = Figure((WIDTH, 1.3 + len(rows) * (0.3 + 0.15 * len(scores))), layout="constrained")
    axes = figure.subplots()
    for row, (_, site) in enumerate(rows):
        if row % 2 == 0:
            axes.axhspan(row - 0.5, row + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
        for place, (method, found) in enumerate(scores.items()):
            y = row + 0.8 * ((place + 0.5) / len(scores) - 0.5)
            here = found if site is None else found["sites"][site]
            _estimate(axes, here[split]["auroc"], y, look(method))
            known = here.get("internal")
            if split == "external" and known and known["auroc"]["low"] is not None:
                axes.plot(
                    known["auroc"]["value"],
                    y,
                    markerfacecolor="white",
                    markersize=5,
                    zorder=2,
                    **look(method),
                )
    if axes.get_xlim()[0] < 0.55:
        axes.axvline(0.5, color="#777777", linestyle=":", linewidth=1)
    axes.set_yticks(range(len(rows)), [label for label, _ in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="AUROC (0.5 is a coin toss; higher is better)")
    axes.set_xlim(right=min(axes.get_xlim()[1], 1.005))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    key: dict[str, Any] = {"color": "#333333", "marker": "o"}
    fills = [
        Line2D([], [], label="Filled: site unseen", **key),
        Line2D(
            [], [], linestyle="", markerfacecolor="white", label="Hollow: site in training", **key
        ),
    ]
    method_legend(figure, scores, fills if split == "external" else [])
    return figure


def _site_label(name: str, site: dict[str, Any]) -> str:
    return f"{short(name)}\n{site['outcomes']:,} outcomes{' (small)' if site['small'] else ''}"


def _estimate(axes: Axes, estimate: dict[str, Any], y: float, style: dict[str, Any]) -> None:
    if estimate["low"] is not None:
        axes.plot([estimate["low"], estimate["high"]], [y, y], color=style["color"], linewidth=1.5)
    axes.plot(estimate["value"], y, markersize=6, zorder=3, **style)


def calibration(results: Results) -> Figure | None:
    split = results["verdict"]["split"]
    scores = dict(list(results["scores"].items())[:MOST_CALIBRATION_METHODS])
    curves = {
        site: {m: found["sites"][site][split]["calibration"] for m, found in scores.items()}
        for site, splits in next(iter(scores.values()))["sites"].items()
        if splits.get(split, {}).get("calibration")
    }
    sites = results["cohort"]["sites"]
    shown = sorted(sorted(curves, key=lambda site: -sites[site]["rows"])[:MOST_CALIBRATION_PANELS])
    if not shown:
        return None
    across = 2 if len(shown) in (1, 2, 4) else 3
    figure, grid = panels(len(shown), across, height=6.6 / across)
    for axes, site in zip(grid, shown, strict=True):
        top = 0.0
        for method, points in curves[site].items():
            predicted, observed, low, high = (
                [point[key] for point in points] for key in ("predicted", "observed", "low", "high")
            )
            axes.vlines(predicted, low, high, color=look(method)["color"], alpha=0.35, linewidth=1)
            axes.plot(predicted, observed, linewidth=1.2, markersize=4, **look(method))
            top = max([top, *predicted, *high])
        top = min(1.0, 1.05 * top)
        axes.plot([0, top], [0, top], color="#777777", linestyle="--", linewidth=1, zorder=0)
        axes.set(xlim=(0, top), ylim=(0, top), xlabel="Predicted risk", ylabel="Observed rate")
        axes.set_title(short(site) + (" (small)" if sites[site]["small"] else ""))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(PercentFormatter(1, decimals=0 if top > 0.05 else 1))
    method_legend(figure, scores)
    return figure
