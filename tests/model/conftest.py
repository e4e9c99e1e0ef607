import polars as pl
import pytest

import crossward
from crossward.api.new_site import read_site
from crossward.simulation.settings import Simulation
from crossward.simulation.write import simulate_tables
from helpers import simulated_study


@pytest.fixture(scope="session")
def one_hospital():
    """A model of one simulated hospital, and many more of its stays that the model never saw."""
    stays, events, _ = simulate_tables(Simulation(hospitals=1, subjects=9000))
    early = pl.col("subject_id") < "P003000"
    model = crossward.train(
        simulated_study(stays.filter(early), events.filter(early)), method="logistic"
    )
    later = simulated_study(stays.filter(~early), events.filter(~early))
    return model, later, read_site(model, later, outcomes=True)
