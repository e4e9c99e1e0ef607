"""The pages' commands that run a study or a script in benchmarks/, at a size that takes seconds."""

import io
import json
import logging
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path

import pytest
import yaml
from hazardous import SurvivalBoost

import crossward
from crossward.cohort.folds import inner_folds, outer_folds
from crossward.cohort.splits import require_trainable
from crossward.methods.registry import expand
from crossward.outcomes.binary import BINARY
from crossward.outcomes.continuous import Continuous
from databases import PROGRAMS
from helpers import BRIEFEST, PAGES, ROOT, fenced, invoke

pytestmark = pytest.mark.slow

BLOCKS = [
    [shlex.split(line, comments=True) for line in block.splitlines()]
    for page in PAGES
    for block in fenced(page, "sh")
    if "benchmarks/" in block
]
LINES = [line for block in BLOCKS for line in block]
SCRIPT_LINES = [line[1:] for line in LINES if line[0] == "python"]
RUNS = [line[1:] for line in LINES if line[:2] == ["crossward", "run"]]

# Each script's small arguments, and all that it must then print. # stands for a positive number.
SCRIPTS = {
    "reading": (
        "4000 1",
        r"csv: \S+ s against \S+ s, a ratio of #\nparquet: .* a ratio of #\npeak memory .*: #\n",
    ),
    "modalities": (
        "20",
        r"peak memory .*: # times\n(trained on \w+: AUROC # at .*\n){3}(trained on both, .*: #\n){2}",
    ),
    "evaluation": ("2000", r"1 sites: \S+ s, or # calls\n10 sites: \S+ s, or # calls\n"),
    "next_site": (
        "1 10",
        r"1 simulations of 10 sites.*\n(.* sites covered: #%, #%, #%\n){2}Sites with .*%\n",
    ),
    "scale": ("20000", r"([a-z ]+: .*, # times; .* GB, # times\n){5}"),
    "commands commands": ("--size 0 --only table", r"(table, 200 stays, [a-z ]+: # m?s\n){12}"),
    "commands studies": ("--only impact_tbi", r"impact_tbi: # s\n"),
    "commands busy": ("", r"impact_tbi with every core busy: # times the idle time\n"),
    "commands trees": (
        "--only impact_tbi",
        r"impact_tbi: # s, # times as long as a plain script\n",
    ),
    "commands growth": (
        "--size 0 --only sites",
        r"(Ten times 4 sites, \w+: train #, predict #\n){2}",
    ),
    "kills": ("1", r"[01] kills and \d+ resumptions in mid-fit: the same predictions\n"),
    "speed": (
        "--runs 1 --batch 8 --long-batch 2 --paper-batch 0",
        r"PyTorch .*\n(.*: throughput over the baseline # .*\n){2}"
        r"(.*: step with both penalties over a supervised one # .*\n){3}crossward --help .*\n",
    ),
    "censoring risks": (
        "900 0 logistic",
        r"(.*: #% are lost, .* is #\n  logistic: .*truth( [+-]0\.0\d+){3}\n){3}",
    ),
    "censoring intervals": ("1", r"(.*: covered \S+ of the time\n){10}"),
    "censoring cost": (
        "300",
        r"survival over binary: # times the processor time, # times the memory\n",
    ),
    "survival_rivals": (
        "",
        r"\| method .*\n(\| .*( \| #){4} \|\n){9}(.* less .*: \S+ \(.*\)\n){8}",
    ),
    "adapting gain": ("1 50", r"(50 patients, .*: AUROC #, log loss #, in # draws\n){4,5}"),
    "adapting right": ("1 60", r"(.*: the log loss worsens by \S+%\n){3}"),
    "adapting estimate": ("2 100", r"gain in AUROC: \S+ reported, and \S+ on fresh patients .*\n"),
    "adapting unlabelled": ("", r"(.*, \w+: [+-]0\.\d+ of AUROC, and .* site\n){4}"),
    "hourly": (
        "4 4",
        r"(.*: # times the time, \S+ the memory\n){2}one causal pass is # times .*\n",
    ),
    "live": (
        "--seconds 0.5 --subjects 100",
        r"The model has # members.\nscore: # ms\npredict: # ms\nserve, one client: median # ms\n"
        r"8 clients .*: # a second, .* after\nserve --log, one client: median # ms\n",
    ),
    "warehouse": ("1", r"(.*, x1: 72,549 rows, # s, # MB\n){4}"),
    "monitoring": (
        "1 40",
        r"[01] of 1 unchanged series alarm\n(.*: found .* in [01] of 1 series\n){3}",
    ),
    "one_fold": (
        "--methods masked,practice_invariant",
        r"method \| .*\n(\w+( \| #){8} \| #% \| [\d,]+ \| 2 \| \d+\n){2}",
    ),
    "planted": (
        "0",
        r"planting \| practice_invariant \| supervised \| boosted_trees\n0(( \| #){3})\nmean\1\n",
    ),
}
# How many of the page's words come before the small arguments, if more than the script's name.
KEPT = {
    "planted": 3,
    "survival_rivals": 3,
    "one_fold": 3,
    "censoring": 2,
    "warehouse": 2,
    "commands": 2,
}
POSITIVE = r"(?=[\d.]*[1-9])[\d.]+"
# Criteria that keep a small part of each large data set.
THINNED = {
    "diabetes130": "subject_id LIKE '%04'",
    "gusto": "pulse = 90",
    "sparcs_hip": "facility_id < 100",
    "severe_malaria_pooled": "COALESCE(rr, 0) = 40",
    "heart_sounds_2016": "subject_id LIKE '%04' OR subject_id LIKE '%17'",
    "ecg12_multisource": "subject_id LIKE '%04' OR subject_id LIKE '%17' OR subject_id LIKE '%23' OR subject_id LIKE '%51'",
    "cxr_covid_multisite": "subject_id LIKE '%4' OR subject_id LIKE '%7'",
    "cxr_hannover": "stay_id < '6'",
}


def lay_out_a_part(words, public_data):
    """The study files in a command and their data, with a part of each large data set's stays."""
    Path("benchmarks/data").mkdir(parents=True, exist_ok=True)
    for study in (Path(word) for word in words if re.fullmatch(r"benchmarks/\w+\.yaml", word)):
        keys = yaml.safe_load((ROOT / study).read_text())
        for name in re.findall(r"path: data/(\w+)", (ROOT / study).read_text()):
            whole, part = public_data(name), Path("benchmarks/data", name)
            if name in THINNED:
                keys.setdefault("include", {})["a part"] = THINNED[name]
            if study.stem == "physionet2019_hourly":
                keys["task"]["predict_at"] = {"every": "12h"}
            if name.startswith("physionet") and not part.exists():
                for file in [
                    *whole.glob("*.txt"),
                    *whole.glob("*/*04.*"),
                    *whole.glob("*/*[1-5]7.*"),
                ]:
                    (link := part / file.relative_to(whole)).parent.mkdir(
                        parents=True, exist_ok=True
                    )
                    link.symlink_to(file)
            elif not part.exists():
                part.symlink_to(whole)
        study.write_text(yaml.safe_dump(keys))


def first_fold(rows, *given, **options):
    """It stands for the others, which need only be fit to train on."""
    folds = outer_folds(rows, *given, **options)
    outcome = Continuous() if rows["label"].dtype.is_float() else BINARY
    for fold in folds:
        require_trainable(rows.filter(fold.for_fitting), outcome)
    return folds[:1]


@pytest.mark.parametrize("words", RUNS, ids=lambda words: words[3])
def test_studies_run_with_their_own_methods(words, public_data, monkeypatch):
    monkeypatch.setattr("crossward.fitting.steps.outer_folds", first_fold)
    lay_out_a_part(words, public_data)
    assert "Report: " in invoke(*words, "--seeds", "1")
    options = dict(zip(words[2::2], words[3::2], strict=True))
    named = options.get("--methods")
    methods = expand(named.split(",")) if named else crossward.load_study(words[1]).methods
    scores = json.loads(Path(options["--out"], "results.json").read_text())["scores"]
    assert tuple(scores)[: len(methods)] == methods  # then any twins and comparators


def test_the_other_commands_in_order(public_data):
    others = [words for program, *words in LINES if program == "crossward" and words not in RUNS]
    assert others
    for words in others:
        lay_out_a_part(words, public_data)
        assert invoke(*words)


def run_here(words):
    """What `python WORDS` prints."""
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as printed:
        if words[:2] == ["-m", "crossward"]:
            return invoke(*words[2:])
        if words[0] == "-c":
            exec(words[1], {})
        else:
            patch.setattr(sys, "argv", words)
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
    return printed.getvalue()


def stand_in(words, cwd=".", popen=subprocess.Popen, **options):
    """A script starts Python only to measure it, and would spend most of its time on imports.

    So the work is done here, and the script measures a process that only repeats the output.
    """
    if words[0] == "sh":  # which would keep a core from the other tests
        words = ["sleep", "600"]
    if words[0] == sys.executable:
        with chdir(cwd):
            printed = run_here([str(word) for word in words[1:]])
        words = [sys.executable, "-S", "-c", f"import time; time.sleep(0.1); print({printed!r})"]
    return popen(words, cwd=cwd, **options)


@pytest.mark.parametrize("words", SCRIPT_LINES, ids=lambda words: "-".join(words[:3]))
def test_scripts_print_their_measurements(words, public_data, monkeypatch, caplog):
    caplog.set_level(logging.WARNING, "crossward")  # and puts back a level that the script changes
    name = Path(words[0]).stem
    size, expected = SCRIPTS[
        " ".join([name, *words[1:2] * (name in ("censoring", "adapting", "commands"))])
    ]
    lay_out_a_part([*words, *["benchmarks/impact_tbi.yaml"] * (name == "commands")], public_data)
    if name == "kills":  # only the run that is killed needs a process, and all must train alike
        monkeypatch.setattr("crossward.api.prepare.load_study", crossward.load_study)
        monkeypatch.setattr("crossward.fitting.selection.inner_folds", inner_folds)
        monkeypatch.setattr(subprocess, "run", lambda words, **_: invoke(*map(str, words[3:])))
    elif name == "warehouse":
        if not PROGRAMS:
            pytest.skip("PostgreSQL is not installed")
        words = [words[0], str(public_data(Path(words[1]).name))]
    elif name != "live":
        monkeypatch.setattr(subprocess, "Popen", stand_in)
    if name in ("planted", "adapting"):
        make = crossward.study_from_frames
        monkeypatch.setattr(
            crossward, "study_from_frames", lambda *a, **k: make(*a, **k).changed(BRIEFEST)
        )
    monkeypatch.setattr("crossward.evaluation.scoring.RESAMPLES", 50)
    if name in ("survival_rivals", "adapting", "commands"):
        monkeypatch.setattr("crossward.fitting.steps.outer_folds", first_fold)
        monkeypatch.setattr("hazardous.SurvivalBoost", partial(SurvivalBoost, n_iter=2))
    kept = KEPT.get(name, 1)
    if name == "adapting":
        kept = {"gain": 4, "unlabelled": 3}.get(words[1], 2)
    printed = run_here([*words[:kept], *size.split()])
    assert re.fullmatch(expected.replace("#", POSITIVE), printed), printed


def test_every_file_in_benchmarks_is_run():
    named = {word for line in LINES for word in line}
    files = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("benchmarks/*.yaml")]
    assert {file.relative_to(ROOT).as_posix() for file in files} <= named
