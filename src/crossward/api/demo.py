"""`crossward demo`."""

from pathlib import Path

from crossward.api.prepare import as_study
from crossward.api.results import Results
from crossward.api.run import OUTPUTS, run
from crossward.api.simulate import simulate
from crossward.outputs import OutputFolder


def demo(out: str | Path, **dials: float) -> Results:
    """Simulate four hospitals into `out`/data, and run the default study, but with no ensembles."""
    OutputFolder(Path(out), OUTPUTS, "run").require_free()
    return run(as_study(simulate(Path(out) / "data", **dials)).single(), out)
