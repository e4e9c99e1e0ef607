"""Every command and example in the README and the docs is run, with short training."""

import json
import re
import runpy
import shlex
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch.nn.functional import cross_entropy
from typer.testing import CliRunner

import crossward
from crossward.api import prepare
from crossward.cli.main import app
from crossward.methods import practice_invariant
from crossward.methods.settings import MethodSettings
from crossward.objectives.outputs import Outputs
from helpers import ROOT, cohort_of, variant

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BRIEF = {"training.max_steps": 2, "pretraining.steps": 1, "trees.max_trees": 3, "logistic.ridge": 1}

# From a separate implementation.
COHORTS = {
    "physionet2019": {"A": (19_582, 603), "B": (19_321, 379)},
    "physionet2012": {"1": (1167, 153), "2": (1656, 77), "3": (2917, 561), "4": (2260, 331)},
    "diabetes130": {
        "emergency": (51_003, 5880),
        "other": (6829, 731),
        "referral": (26_626, 2589),
        "transfer": (5318, 481),
    },
    "heart_sounds_2016": {
        "a": (409, 292),
        "b": (490, 104),
        "c": (31, 24),
        "d": (55, 28),
        "e": (2141, 183),
        "f": (114, 34),
    },
}


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.fixture(autouse=True)
def briefly(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        prepare, "load_study", lambda path: crossward.load_study(path).changed(BRIEF)
    )
    monkeypatch.setattr("crossward.experiment.scoring.RESAMPLES", 20)


@pytest.mark.parametrize("block", blocks("sh"))
def test_commands(block, tmp_path, public_data, monkeypatch):
    for line in block.splitlines():
        program, *words = shlex.split(line, comments=True)
        for study in (word for word in words if re.fullmatch(r"benchmarks/\w+\.yaml", word)):
            (tmp_path / "benchmarks" / "data").mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / study, study)
            for name in re.findall(r"path: data/(\w+)", (ROOT / study).read_text()):
                if not (link := tmp_path / "benchmarks" / "data" / name).exists():
                    link.symlink_to(public_data(name))
        if program == "crossward":
            # One seed, and the cheapest method, stand for a benchmark's hours of fits.
            brief = (
                ["--methods", "logistic", "--seeds", "1"]
                if "benchmarks/" in line and words[0] == "run"
                else []
            )
            small = (
                ["--subjects", "100"]
                if words[0] in ("demo", "simulate") and "--subjects" not in words
                else []
            )
            assert (
                CliRunner().invoke(app, [*words, *brief, *small], catch_exceptions=False).exit_code
                == 0
            )
            if brief:
                results = json.loads((tmp_path / words[3] / "results.json").read_text())
                counts = {
                    name: (site["rows"], site["outcomes"])
                    for name, site in results["cohort"]["sites"].items()
                }
                assert results["name"] not in COHORTS or counts == COHORTS[results["name"]]
        elif program == "python":
            size = {"benchmarks/reading.py": ["20000", "1"], "benchmarks/modalities.py": ["200"]}[
                words[0]
            ]
            monkeypatch.setattr(sys, "argv", [words[0], *size])
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
        elif program == "make":  # these tests are themselves run by make
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
        else:  # installing is tested in test_install.py
            assert line.startswith("pip install .")


@pytest.mark.parametrize("block", blocks("python"))
def test_python(block, capsys):
    exec(block, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("block", blocks("yaml"))
def test_study_files(block, simulated, tmp_path):
    study = variant(simulated, tmp_path)
    kept = {
        key: value
        for key, value in yaml.safe_load(study.read_text()).items()
        if key not in yaml.safe_load(block)
    }
    study.write_text(yaml.safe_dump(kept) + block)
    (tmp_path / "labels.csv").write_text(
        "subject_id,prediction_time,label\nP000001,2030-01-01,1\nP000002,2030-01-01,0\n"
    )
    assert cohort_of(study).labelled["label"].n_unique() == 2


@pytest.mark.parametrize("page", ["methods.md", "recordings.md"])
def test_the_defaults_shown_are_the_defaults(page):
    block = re.search(
        r"These are the defaults.*?```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S
    )[1]
    assert (
        MethodSettings.model_validate(yaml.safe_load(block)).model_dump()
        == MethodSettings().model_dump()
    )


def test_the_recipe_gives_the_papers_objective(simulated):
    block = re.search(
        r"```yaml\n(objective:.*?)```", (ROOT / "docs" / "paper.md").read_text(), re.S
    )[1]
    settings = MethodSettings.model_validate(yaml.safe_load(block) | {"network": {"embedding": 4}})
    objective = practice_invariant.objective(SimpleNamespace(settings=settings, environments=3))
    torch.manual_seed(0)
    h, environment = torch.randn(300, 4, dtype=torch.float64), torch.arange(300) % 4 % 3
    batch = Outputs(h, h[:, 0], (h[:, 0] + torch.randn(300) > 1).double(), environment)
    (_, adversary), (_, invariant_risk) = objective.penalties.values()
    rows = [environment == e for e in range(3)]

    w = [
        LogisticRegression(
            C=1 / (settings.objective.ridge * int(r.sum())), fit_intercept=False, tol=1e-10
        )
        .fit(h[r], batch.label[r])
        .coef_
        for r in rows
    ]
    g = adversary.double().eval().classifier.layers
    assert objective.risk(batch) == pytest.approx(
        sum(log_loss(batch.label[r], h[r, 0].sigmoid()) for r in rows)
    )
    assert invariant_risk(batch) == pytest.approx(
        sum(((a - b) ** 2).sum() for a in w for b in w), rel=1e-4
    )
    assert -adversary(batch) == pytest.approx(
        sum(cross_entropy(g(h[r]), environment[r]) for r in rows)
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / file if file else page).read_text()
        anchors = {
            re.sub(r"[^\w-]", "", h.lower().replace(" ", "-"))
            for h in re.findall(r"^#+ (.*)", text, re.M)
        }
        assert heading in {"", *anchors}
