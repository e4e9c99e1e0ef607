"""`crossward shift`."""

from pathlib import Path

from crossward.api.new_site import ModelLike, as_model, read_site
from crossward.api.prepare import StudyLike, as_study
from crossward.api.results import Destination, Results
from crossward.model.shift import compare
from crossward.report.readings import shift_verdict


def shift(model: ModelLike, study: StudyLike, out: str | Path | None = None) -> Results:
    """How each site in the study differs from the model's training data. Needs no outcomes."""
    study, destination, model = as_study(study), Destination(out, "shift"), as_model(model)
    found = compare(model, read_site(model, study, outcomes=False, sample=True))
    about = {"name": study.name, "simulated": study.simulated, "model": model.facts()}
    return destination.deliver(about | found | {"verdict": shift_verdict(found)})
