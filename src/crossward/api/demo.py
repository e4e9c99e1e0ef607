"""`crossward demo`."""

from pathlib import Path

from crossward.api.results import Results
from crossward.api.run import OUTPUTS, run
from crossward.api.simulate import simulate
from crossward.outputs import OutputFolder


def demo(out: str | Path, **dials: float) -> Results:
    """Simulate four hospitals into `out`/data, and run the default study on them."""
    OutputFolder(Path(out), OUTPUTS, "run").require_free()
    return run(simulate(Path(out) / "data", **dials), out)
