from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import crossward
from crossward.api.prepare import prepare
from crossward.cohort.examples import Examples
from crossward.cohort.timeline import HOUR, Timeline
from crossward.data.schema import INPUT_SCHEMA
from crossward.methods.neural import NeuralPredictor
from crossward.nn.network import Network
from crossward.nn.settings import NetworkSettings
from crossward.preprocessing.features import Features
from crossward.preprocessing.tokens import Tokeniser
from crossward.preprocessing.vocabulary import Vocabulary
from helpers import changed, cohort, fit_method, on_frames

TASK = {"kind": "mortality", "predict_at": {"every": "12h"}}
NETWORK = {"size": "medium", "width": 16, "context": 8}
TRAINING = {"max_steps": 12, "batch_size": 64, "check_every": 6}


def untrained(context):
    vocabulary = Vocabulary(list("abc"), [1, 1, 1], [([-3, 3], [-3, 3])] * 2, span=10)
    shape = NetworkSettings(size="medium", width=16, context=context)
    tokeniser = Tokeniser(vocabulary, shape, [], causal=True)
    torch.manual_seed(0)
    network = Network(tokeniser.space, shape, causal=True)
    for weight in network.causal.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return NeuralPredictor(Features(vocabulary, []), tokeniser, network)


def generated(seed, stays):
    """Each stay has its hours and its number of events. Many events share a time, or fall on the hour."""
    random, rows, events = np.random.default_rng(seed), [], []
    for stay, (hours, count) in enumerate(stays):
        for time in np.sort(random.integers(1, 3 * hours + 1, count)) / 3:
            row = len(rows) + int(np.ceil(time)) - 1
            events.append(
                (row, random.choice(list("abc")), np.ceil(time) - time, random.normal(), None)
            )
        rows += [(stay, hour + 1) for hour in range(hours)]
    stay, hour = np.transpose(rows)
    table = pl.DataFrame(events, INPUT_SCHEMA, orient="row").sort(
        "row", "code", maintain_order=True
    )
    return Examples(pl.DataFrame({"subject": stay}), table, timeline=Timeline(stay, hour * HOUR))


@settings(max_examples=25)
@given(
    st.integers(0, 99),
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 40)), min_size=1, max_size=4),
    st.sampled_from([1, 4, 128]),
)
def test_one_pass_gives_the_risk_of_the_stay_cut_at_each_hour(seed, stays, context):
    predictor, examples = untrained(context), generated(seed, stays)
    cut = [predictor.predict(examples.slice(row, 1)).logits[0] for row in range(len(examples))]
    assert predictor.predict(examples).logits == pytest.approx(cut, abs=1e-5)


def test_the_transformer_has_a_part_in_those_risks():
    predictor, examples = untrained(128), generated(0, [(9, 30)])
    before = predictor.predict(examples).logits
    predictor.network.causal.out.weight.data *= 0
    assert np.ptp(before - predictor.predict(examples).logits) > 0.01


@pytest.mark.parametrize("method", ["practice_invariant", "masked", "contrastive"])
def test_a_causal_network_trains_and_is_saved_whole(method, tmp_path):
    study = on_frames(
        *cohort(150), task=TASK, network=NETWORK, training=TRAINING | {"accumulate": 2}
    )
    examples = prepare(study).cohort.examples
    fit = fit_method(method, examples, study)
    assert all(fit.notes["acted"].values())
    first = fit.predictor.predictor.network.causal.blocks[0].out.weight
    shorter = fit_method(method, examples, study.changed({"training.learning_rate": 1e-9}))
    assert not torch.allclose(
        first, shorter.predictor.predictor.network.causal.blocks[0].out.weight
    )
    fit.predictor.save(tmp_path)
    loaded = type(fit.predictor).load(tmp_path, fit.features, "cpu")
    assert loaded.predict(examples).logits == pytest.approx(
        fit.predictor.predict(examples).logits, abs=1e-5
    )


def test_later_events_move_no_earlier_risk_and_the_parts_add_up():
    stays, events = cohort(150)
    events = changed(events, "marker", None)
    model = crossward.train(
        on_frames(stays, events, task=TASK, network=NETWORK, training=TRAINING), method="supervised"
    )
    whole, early = (
        crossward.predict(model, on_frames(stays, events), as_of=as_of).filter(status="scored")
        for as_of in (None, "13h")
    )
    assert early["risk"][::2].to_numpy() == pytest.approx(whole["risk"][::8].to_numpy(), abs=1e-5)
    examples = prepare(on_frames(stays, events, task=TASK)).cohort.examples.slice(0, 20)
    parts = model.predictor.attribute(examples, np.array(1.0))
    total = np.bincount(parts["row"], parts["value"] + parts["measured"])
    assert np.ptp(total - model.predictor.predict(examples).logits) < 1e-4
    assert not parts.filter(code="marker")["value"].to_numpy().any()  # which is only ever ordered
    assert parts.filter(code="marker")["measured"].to_numpy().any()


def test_with_a_lookback_each_prediction_is_read_afresh():
    examples = generated(0, [(3, 9)])
    limited = replace(examples, timeline=replace(examples.timeline, lookback=HOUR))
    vocabulary, shape = untrained(4).features.vocabulary, NetworkSettings(size="medium")
    assert [Tokeniser.fit(own, vocabulary, shape).causal for own in (examples, limited)] == [
        True,
        False,
    ]
