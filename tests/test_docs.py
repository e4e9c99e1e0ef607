"""Every command and example in the README and the docs is run, with short training."""

import re
import runpy
import shlex
import shutil
import sys

import pytest
import yaml
from typer.testing import CliRunner

import crossward
from crossward.api import prepare
from crossward.cli.main import app
from crossward.methods.settings import MethodSettings
from helpers import ROOT, cohort_of, variant

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BRIEF = {"training.max_steps": 2, "pretraining.steps": 1, "trees.max_trees": 3, "logistic.ridge": 1}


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
                ["--subjects", "120"]
                if words[0] in ("demo", "simulate") and "--subjects" not in words
                else []
            )
            assert (
                CliRunner().invoke(app, [*words, *brief, *small], catch_exceptions=False).exit_code
                == 0
            )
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / file if file else page).read_text()
        anchors = {
            re.sub(r"[^\w-]", "", h.lower().replace(" ", "-"))
            for h in re.findall(r"^#+ (.*)", text, re.M)
        }
        assert heading in {"", *anchors}
