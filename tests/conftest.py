import os

# Tests run two at a time, and small problems are no faster on more threads.
for variable in ("OMP_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ.setdefault(variable, "1")

import tarfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import crossward
from helpers import QUICK, ROOT, rewrite

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def figures(request, monkeypatch):
    """Drawing takes most of a small run's time, so only shared fixtures and marked tests do it."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("crossward.report.page.svg", lambda draw, results: None)


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """The study file of three small simulated hospitals, with short training. Do not change it."""
    study = crossward.simulate(tmp_path_factory.mktemp("simulated"), hospitals=3, subjects=300)
    return rewrite(study, **QUICK)


@pytest.fixture(scope="session")
def finished(simulated, tmp_path_factory):
    """The output folder of a run of the default methods. Do not change it."""
    out = tmp_path_factory.mktemp("finished")
    crossward.run(simulated, out)
    return out


@pytest.fixture(scope="session")
def public_data(tmp_path_factory):
    """Unpacks a public data set, and gives the folder that holds it."""
    archives = Path(os.environ.get("CROSSWARD_DATA", ROOT.parent / "shared" / "data"))
    folder = tmp_path_factory.mktemp("public") / "data"

    def unpack(name):
        if not (archive := archives / f"{name}.tar.xz").exists():
            pytest.skip(f"{archive.name} is absent; set CROSSWARD_DATA to the folder that holds it")
        if not (folder / name).exists():
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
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
