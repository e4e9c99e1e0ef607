"""In words: whether one method's risks are right, and what to expect of it at the next site."""

from typing import Any

from crossward.errors import quoted
from crossward.methods.registry import title

TOLERABLE = 1.1  # observed/expected within this factor of 1 is not worth a word


def expectations(name: str, detail: dict[str, Any], split: str) -> list[str]:
    points = [_calibration(name, detail["sites"])]
    if split == "external":
        points.append(_next_site(name, detail["summary"]))
    return points


def why_chosen(choice: dict[str, Any]) -> str:
    def named(methods: list[str]) -> str:
        *first, last = (f"“{title(method)}”" for method in methods)
        return f"an equal blend of {', '.join(first)} and {last}" if first else last

    test = f"With training {choice['left_out']} left out in turn"
    if choice["left_out"] == "validation rows":
        test = "On the validation patients"
    if len(choice["candidates"]) == 1:
        return f"It is {named(choice['chosen'])}, the only other method."
    if choice["chosen"] == choice["best"]:
        return (
            f"It is {named(choice['chosen'])}. {test}, that had the highest AUROC, "
            f"{choice['auroc']:.3f}."
        )
    return (
        f"It is {named(choice['chosen'])}. {test}, that was the simplest within noise of the best "
        f"(AUROC {choice['auroc']:.3f}, against {choice['best_auroc']:.3f} for {named(choice['best'])})."
    )


def _calibration(name: str, sites: dict[str, Any]) -> str:
    ratios = {site: found["observed_over_expected"] for site, found in sites.items()}
    ratios = {site: ratio for site, ratio in ratios.items() if ratio["low"] is not None}
    wrong = {
        "too low": [s for s, r in ratios.items() if r["low"] > 1 and r["value"] > TOLERABLE],
        "too high": [s for s, r in ratios.items() if r["high"] < 1 and r["value"] < 1 / TOLERABLE],
    }
    if not ratios:
        return f"The calibration of {name} cannot be judged."
    values = sorted(ratio["value"] for ratio in ratios.values())
    span = f"{values[0]:.2f}" if len(values) == 1 else f"from {values[0]:.2f} to {values[-1]:.2f}"
    if said := [f"{how} at {quoted(where, 4)}" for how, where in wrong.items() if where]:
        return (
            f"The risks of {name} are {' and '.join(said)}: observed/expected is {span}. "
            "Recalibrate there."
        )
    return f"At no site are the risks of {name} clearly too high or too low: observed/expected is {span}."


def _next_site(name: str, summary: dict[str, Any]) -> str:
    auroc, ratio = summary["auroc"], summary["observed_over_expected"]
    if not (auroc and auroc["next"] and ratio and ratio["next"]):
        return (
            "What to expect at the next site cannot be said from fewer than three. Test it there."
        )
    highest = f"{high:.2f}" if (high := ratio["next"]["high"]) and high < 100 else "over 100"
    return (
        f"At the next site, expect {name} to have an AUROC of about {auroc['value']:.2f} (95% "
        f"prediction interval {auroc['next']['low']:.2f} to {auroc['next']['high']:.2f}), and "
        f"observed/expected from {ratio['next']['low']:.2f} to {highest}."
    )
