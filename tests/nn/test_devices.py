import contextlib

import numpy as np
import pytest
import torch

import crossward
from crossward import InputError, load_study
from crossward.api.prepare import prepare
from crossward.fitting.predictors import Calibrated
from crossward.metrics.scores import score
from helpers import SURVIVAL, cohort, fit_method, followed, on_frames, on_table, rewrite, risks_of

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=CUDA)]
TRANSFORMER = {"network.encoder": "transformer", "network.width": 16}


def fit(
    simulated,
    examples,
    device,
    method="practice_invariant",
    progress=lambda share: None,
    scratch=None,
    **changes,
):
    settings = load_study(simulated).changed(changes | {"training.device": device})
    return fit_method(method, examples, settings, progress=progress, scratch=scratch)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("practice_invariant", {"objective.adversary": "alternating", **TRANSFORMER}),
        ("group_dro", {"training.balance": 1}),
        ("masked", {}),
    ],
)
def test_a_fit_goes_on_from_the_middle_to_the_same_risks(
    simulated, examples, tmp_path, device, method, changes
):
    changes = changes | {
        "training.checkpoint_seconds": 0,
        "training.max_steps": 12,
        "training.check_every": 5,
    }
    steps = []

    def interrupt(share):
        steps.append(share)
        if len(steps) % 7 == 0:
            raise KeyboardInterrupt

    whole, resumed = fit(simulated, examples, device, method, **changes), None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("crossward.nn.checkpoints.SLOWDOWN", 0)
        while resumed is None:
            with contextlib.suppress(KeyboardInterrupt):
                resumed = fit(simulated, examples, device, method, interrupt, tmp_path, **changes)
    assert steps == sorted(set(steps))  # no step was taken twice
    assert (risks_of(resumed.predictor, examples) == risks_of(whole.predictor, examples)).all()


@pytest.mark.parametrize("device", DEVICES)
def test_accumulating_and_recomputing_leave_the_fit_alone(simulated, examples, device):
    changes = TRANSFORMER | {"network.dropout": 0, "training.max_steps": 4}
    if device == "cuda":  # where recomputing takes another layout, and so other random numbers
        changes |= {f"training.{name}": 0 for name in ("jitter", "drop_tokens", "drop_codes")}
        changes |= {"objective.randomisation": 0}
    plain = risks_of(fit(simulated, examples, device, **changes).predictor, examples)
    for more in ({"training.accumulate": 7}, {"network.recompute": True}):
        assert risks_of(
            fit(simulated, examples, device, **changes | more).predictor, examples
        ) == pytest.approx(plain, abs=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_causal_pass_is_repeatable_and_travels_to_a_cpu(tmp_path, device, precision):
    task = {"kind": "mortality", "predict_at": {"every": "24h"}}
    training = {"max_steps": 4, "device": device, "precision": precision}
    study = on_frames(
        *cohort(90), task=task, training=training, network={"size": "medium", "recompute": True}
    )
    examples = prepare(study).cohort.examples
    first, second = (fit_method("practice_invariant", examples, study) for _ in range(2))
    assert (
        (risk := risks_of(first.predictor, examples)) == risks_of(second.predictor, examples)
    ).all()
    first.predictor.save(tmp_path)
    on_cpu = Calibrated.load(tmp_path, first.features, "cpu")
    assert risks_of(on_cpu, examples.slice(2, 1)) == pytest.approx(risk[2], abs=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_a_network_trained_in_bfloat16_predicts_in_float32_anywhere(
    simulated, examples, tmp_path, device
):
    changes = {"training.precision": "bfloat16", "training.max_steps": 15}
    predictor, features, _ = fit(simulated, examples, device, **changes)
    risk = risks_of(predictor, examples)
    assert score(examples.labels, risk)["auroc"] > 0.65
    exact = fit(simulated, examples, device, **changes | {"training.precision": "float32"})
    assert (risk != risks_of(exact.predictor, examples)).any()
    predictor.save(tmp_path)
    assert risks_of(
        Calibrated.load(tmp_path, features, "cpu"), examples.slice(3, 1)
    ) == pytest.approx(risk[3], abs=1e-5)


@CUDA
def test_a_multimodal_study_on_a_gpu_is_repeatable_and_travels_to_a_cpu(tmp_path):
    study = crossward.simulate(
        tmp_path / "data", hospitals=2, subjects=150, signal=True, image=True, note=True
    )
    study = rewrite(
        study,
        training={"max_steps": 20, "accumulate": 2},
        pretraining={"steps": 5},
        network={"size": "large", "tokens": "event"},
        environment="pathway",
    )
    runs = [
        crossward.run(study, tmp_path / out, methods=["practice_invariant", "contrastive"])
        for out in "ab"
    ]
    assert {fit["device"] for fit in runs[0]["fits"]} == {"cuda, bfloat16"}
    assert runs[0]["scores"] == runs[1]["scores"]
    on_gpu, on_cpu = (
        crossward.predict(tmp_path / "a" / "model", study, device=d, explain=True)["risk"]
        for d in ("cuda", "cpu")
    )
    assert np.nanmax(np.abs(on_gpu - on_cpu).to_numpy()) < 1e-5


def test_a_device_that_is_absent_gets_a_clear_message(simulated):
    absent = "cuda" if torch.backends.mps.is_available() else "mps"
    with pytest.raises(InputError, match="finds none"):
        crossward.train(simulated, method="supervised", device=absent)
    with pytest.raises(InputError, match="'cuda' or 'mps'"):
        crossward.train(simulated, device="gpu")


@CUDA
@pytest.mark.parametrize(
    "task",
    [SURVIVAL, {"kind": "continuous", "label": "time"}, {"kind": "classes", "label": "event"}],
)
@pytest.mark.parametrize("method", ["practice_invariant", "irm", "coral"])
def test_every_outcome_trains_and_is_explained_on_a_gpu(task, method):
    study = on_table(followed(), task, network={"size": "medium"}, objective={"fade": False})
    model = crossward.train(study, method=method)
    assert model.predictor.predictor.network.device.type == "cuda"
    assert model.explain()["importance"].sum() > 0
