import os
import runpy
from pathlib import Path

# Tests run two at a time, and small problems are no faster on more threads.
for variable in ("OMP_NUM_THREADS", "POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT"):
    os.environ.setdefault(variable, "1")
STARTUP = Path(__file__).with_name("startup")
runpy.run_path(str(STARTUP / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.getenv("PYTHONPATH")]))

import subprocess

import polars as pl
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import crossward
from crossward.api.site_data import SiteData
from crossward.simulation.settings import Simulation
from crossward.simulation.write import simulate_tables
from helpers import QUICK, ROOT, cohort_of, rewrite, simulated_study

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Slow tests go first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture(autouse=True)
def figures(request, monkeypatch):
    """Drawing takes most of a small run's time, so only shared fixtures and marked tests do it."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("crossward.report.page.svg", lambda draw, results: None)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all of xdist's workers, so that what is slow to make is made once."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """The study file of three small simulated hospitals, with short training. Do not change it."""
    study = crossward.simulate(tmp_path_factory.mktemp("simulated"), hospitals=3, subjects=300)
    return rewrite(study, **QUICK)


@pytest.fixture(scope="session")
def examples(simulated):
    return cohort_of(simulated).examples


@pytest.fixture(scope="session")
def finished(simulated, shared_folder):
    """The output folder of a run of the default methods. Do not change it."""
    out = shared_folder / "finished"
    with FileLock(out.with_suffix(".lock")):
        if not (out / "results.json").exists():
            crossward.run(simulated, out)
    return out


@pytest.fixture(scope="session")
def one_hospital():
    """A model of one simulated hospital, and many more of its stays that the model never saw."""
    stays, events, _ = simulate_tables(Simulation(hospitals=1, subjects=9000))
    early = pl.col("subject_id") < "P003000"
    model = crossward.train(
        simulated_study(stays.filter(early), events.filter(early)), method="logistic"
    )
    later = simulated_study(stays.filter(~early), events.filter(~early))
    return model, later, SiteData(model, later, outcomes=True).examples()


@pytest.fixture(scope="session")
def public_data(shared_folder):
    """Unpacks a public data set, and gives the folder that holds it."""
    archives = Path(os.environ.get("CROSSWARD_DATA", ROOT.parent / "shared" / "data"))
    folder = shared_folder / "data"
    folder.mkdir(exist_ok=True)

    def unpack(name):
        if not (archive := archives / f"{name}.tar.xz").exists():
            pytest.skip(f"{archive.name} is absent; set CROSSWARD_DATA to the folder that holds it")
        with FileLock(folder / f"{name}.lock"):
            if not (folder / name).exists():
                # With many small files, this is several times faster than `tarfile`.
                subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
        return folder / name

    return unpack


@pytest.fixture(scope="session")
def tiny_image_model(tmp_path_factory):
    """The folder of a ResNet with random weights."""
    from transformers import ConvNextImageProcessorPil, ResNetConfig, ResNetModel

    folder = tmp_path_factory.mktemp("resnet")
    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])).save_pretrained(
        folder
    )
    ConvNextImageProcessorPil().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_text_model(tmp_path_factory):
    """The folder of a BERT with random weights."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] tired unwell drowsy settled comfortable".split()
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)
    return folder
