"""Every command and example in the README and the docs is run, with short training."""

import re
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch.nn.functional import cross_entropy

from crossward.methods import practice_invariant
from crossward.methods.settings import MethodSettings
from crossward.nn.objectives.supervised import Outputs
from crossward.outcomes.binary import BINARY
from helpers import PAGES, ROOT, cohort_of, fenced, file_named_in, invoke, variant

TUTORIAL = ROOT / "docs" / "tutorial.md"


def blocks(language):
    """Those that stand alone. The tutorial, databases, plug-in and benchmarks have their own tests."""
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(fenced(page, language))
        if page != TUTORIAL
        and page.stem not in ("databases", "deployment")
        and not (page.stem == "plugins" and (language == "sh" or file_named_in(block)))
        and not (language == "sh" and "benchmarks/" in block)
    ]


@pytest.mark.parametrize("block", blocks("sh"))
@pytest.mark.slow
def test_commands(block):
    for line in block.splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "crossward":
            unsized = words[0] in ("demo", "simulate") and "--subjects" not in words
            assert invoke(*words, *["--subjects", "100"] * unsized)
            assert "--out" not in words or Path(words[words.index("--out") + 1]).exists()
        elif program == "make":  # these tests are themselves run by make
            assert re.search(
                rf"^[\w ]*\b{words[0]}\b[\w ]*:", (ROOT / "Makefile").read_text(), re.M
            )
        else:  # installing is tested in test_install.py
            assert line.startswith("pip install .")


def test_the_tutorial_goes_from_a_csv_file_to_risks():
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.S):
        if language == "python":
            exec(block, {})
        elif language == "yaml":
            Path(file_named_in(block) or "study.yaml").write_text(block)
        elif language == "sh":
            printed = "".join(invoke(*shlex.split(line)[1:]) for line in block.splitlines())
        else:  # what the last command printed or wrote, though short training gives other risks
            written = "".join(file.read_text() for file in Path().glob("risks.csv"))
            shown, found = (
                " ".join(re.sub(r"(?<=scored),[\d.]+|cw-\w+", "", text).split())
                for text in (block, printed + written)
            )
            assert shown in found
    assert Path("results/model/model_card.html").exists()


@pytest.mark.parametrize("block", blocks("bash"))
def test_cluster_recipes_parse(block):
    """test_executors.py and test_distributed.py run those that need no SLURM."""
    subprocess.run(["bash", "-n"], input=block, text=True, check=True)


@pytest.mark.parametrize("block", blocks("python"))
@pytest.mark.slow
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
    assert cohort_of(study).labelled["label"].n_unique() >= 2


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
    objective = practice_invariant.objective(
        SimpleNamespace(settings=settings, environments=3, features=SimpleNamespace(outcome=BINARY))
    )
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
