import pytest

import crossward
from formats import write_format
from helpers import cohort


@pytest.fixture(scope="package")
def export(tmp_path_factory):
    """The study file of a FHIR export."""
    return write_format("fhir", *cohort(), tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="package")
def model(export, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "model"
    crossward.train(export, folder, method="additive")
    return crossward.Model.load(folder)
