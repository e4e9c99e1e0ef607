import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from crossward.methods import practice_invariant
from crossward.methods.settings import MethodSettings
from crossward.nn.network import standardised
from crossward.nn.objectives.adversaries import (
    AlternatingAdversary,
    BestResponse,
    EnvironmentClassifier,
    ReversalAdversary,
)
from crossward.nn.objectives.invariant_risk import EqualGradients, OptimalWeights
from crossward.nn.objectives.pretraining import info_nce
from crossward.nn.objectives.rivals import CoralPenalty, IRMPenalty, RiskVariance, WorstGroupRisk
from crossward.nn.objectives.supervised import Outputs, SupervisedRisk
from crossward.nn.settings import RIDGE
from crossward.outcomes.binary import BINARY
from crossward.penalties import EnvironmentAdversary, InvariantRisk

W = torch.tensor([1.0, -0.5, 0.3], dtype=torch.float64)


@pytest.fixture
def batch():
    torch.manual_seed(0)
    environment = torch.arange(90) % 4 % 3  # unequal sizes
    h = torch.randn(90, 3, dtype=torch.float64) + 0.4 * environment[:, None]
    label = (torch.rand(90) < torch.sigmoid(h @ W - 0.4)).double()
    return Outputs(h, h @ W, label, environment)


def some(batch, rows):
    return Outputs(batch.h[rows], batch.logits[rows], batch.label[rows], batch.environment[rows])


def each(batch):
    return [some(batch, batch.environment == e) for e in range(3)]


@pytest.mark.parametrize(
    "penalty",
    [
        BestResponse(),
        OptimalWeights(),
        EqualGradients(),
        RiskVariance(),
        EnvironmentClassifier(3, 3).double().requires_grad_(False),
    ],
)
def test_a_subject_counts_once_however_many_rows_they_have(batch, penalty):
    rows = 1 + torch.arange(90) % 7
    copied = some(batch, torch.repeat_interleave(rows))
    weight = 1 / rows.repeat_interleave(rows).double()
    assert float(penalty(copied._replace(weight=weight))) == pytest.approx(float(penalty(batch)))
    assert float(penalty(copied)) != pytest.approx(float(penalty(batch)))


@pytest.mark.parametrize(
    "penalty",
    [
        OptimalWeights(balance_classes=True),
        OptimalWeights(balance_classes=False, intercepts=False, summed=True),
        BestResponse(),
        BestResponse(conditional=False),
        EqualGradients(),
    ],
)
def test_gradients_agree_with_finite_differences(batch, penalty):
    def of(h):
        return penalty(batch._replace(h=h, logits=h @ W))

    assert of(batch.h) > 1e-3
    assert torch.autograd.gradcheck(of, batch.h.requires_grad_(), atol=1e-7, rtol=1e-3)


@pytest.mark.parametrize("balance", [False, True])
def test_r_inv_is_the_spread_of_scikit_learns_weights(batch, balance):
    weights = [
        LogisticRegression(
            C=1 / (RIDGE * len(e.h)), class_weight="balanced" if balance else None, tol=1e-10
        )
        .fit(e.h, e.label)
        .coef_[0]
        for e in each(batch)
    ]
    over_pairs = sum(np.sum((a - b) ** 2) for a, b in itertools.permutations(weights, 2))
    assert OptimalWeights(balance_classes=balance, summed=True)(batch) == pytest.approx(
        over_pairs, rel=1e-4
    )
    assert OptimalWeights(balance_classes=balance)(batch) == pytest.approx(
        over_pairs / 18, rel=1e-4
    )


def test_the_inner_fits_converge_with_one_separable_outcome():
    torch.manual_seed(0)
    h, label = torch.randn(400, 32), torch.zeros(400)
    label[:2], h[:2] = 1, 6
    (regression,) = BINARY.regressions(h[:, 0], label)
    found = OptimalWeights(balance_classes=False).weights(h, regression, torch.ones(400, 1))
    expected = LogisticRegression(C=1 / (RIDGE * 400), tol=1e-10).fit(h.double(), label).coef_
    assert found.numpy() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("penalty", [OptimalWeights(), EqualGradients()])
def test_an_environment_with_one_class_is_skipped(batch, penalty):
    batch = batch._replace(label=batch.label * (batch.environment > 0))
    assert penalty(batch) == pytest.approx(penalty(some(batch, batch.environment > 0)))
    assert penalty(batch._replace(label=batch.label * (batch.environment > 1))) is None


def test_the_best_response_is_what_ridge_regression_explains(batch):
    target = np.eye(3)[batch.environment]
    ridge = Ridge(alpha=RIDGE * 90).fit(batch.h, target)
    left = ((target - ridge.predict(batch.h)) ** 2).sum() + ridge.alpha * (ridge.coef_**2).sum()
    explained = 1 - left / ((target - target.mean(0)) ** 2).sum()
    assert BestResponse(conditional=False)(batch) == pytest.approx(explained)


def test_the_conditional_best_response_leaves_case_mix_alone():
    torch.manual_seed(0)
    environment = torch.arange(4000) % 2
    label = (torch.rand(4000) < 0.1 + 0.7 * environment).float()
    outputs = Outputs(torch.randn(4000, 2) + 3 * label[:, None], label, label, environment)
    assert BestResponse()(outputs) < 0.01
    assert BestResponse(conditional=False)(outputs) > 0.3
    assert BestResponse()(some(outputs, slice(19))) is None


def test_equal_gradients_agrees_with_autograd(batch):
    w = W.clone().requires_grad_()
    gradients = torch.stack([torch.autograd.grad(bce(e.h @ w, e.label), w)[0] for e in each(batch)])
    assert EqualGradients()(batch) == pytest.approx(gradients.var(0, correction=0).sum())


def test_reversal_trains_g_and_turns_the_encoders_gradient_round(batch):
    classifier = EnvironmentClassifier(3, 3).double()
    wanted = [batch.h.requires_grad_(), classifier.layers[0].weight]
    plain = torch.autograd.grad(classifier(batch), wanted)
    turned = torch.autograd.grad(ReversalAdversary(classifier)(batch), wanted)
    assert torch.allclose(turned[0], -plain[0])
    assert torch.allclose(turned[1], plain[1])


def test_alternating_trains_g_alone_and_then_gives_minus_its_loss(batch):
    classifier = EnvironmentClassifier(3, 3).double()
    adversary, before = AlternatingAdversary(classifier), classifier(batch)
    batch.h.requires_grad_()
    for _ in range(50):
        value = adversary(batch)
    assert batch.h.grad is None
    assert -value == classifier(batch) < before - 0.1
    value.backward()
    assert batch.h.grad.abs().sum() > 0
    assert all(weight.grad is None for weight in classifier.parameters())


def test_l_sup_pools_rows_or_weights_environments_equally(batch):
    risks = [log_loss(e.label, e.logits.sigmoid()) for e in each(batch)]
    assert SupervisedRisk()(batch) == pytest.approx(log_loss(batch.label, batch.logits.sigmoid()))
    assert SupervisedRisk(equal=True)(batch) == pytest.approx(np.mean(risks))
    assert SupervisedRisk(equal=True, summed=True)(batch) == pytest.approx(sum(risks))


def test_irm_is_the_product_of_the_dummy_scales_gradients_in_two_halves(batch):
    scale = torch.ones((), dtype=torch.float64, requires_grad=True)

    def slope(e, first):
        return torch.autograd.grad(bce(scale * e.logits[first::2], e.label[first::2]), scale)[0]

    assert IRMPenalty()(batch) == pytest.approx(
        np.mean([slope(e, 0) * slope(e, 1) for e in each(batch)])
    )


def test_vrex_is_the_variance_of_the_risks(batch):
    assert RiskVariance()(batch) == pytest.approx(
        np.var([bce(e.logits, e.label) for e in each(batch)])
    )


def test_coral_is_the_frobenius_distance_between_covariances(batch):
    pairs = itertools.combinations([np.cov(e.h.numpy().T) for e in each(batch)], 2)
    expected = np.mean([np.linalg.norm(a - b) ** 2 / (4 * 3**2) for a, b in pairs])
    assert CoralPenalty()(batch) == pytest.approx(expected)


def test_group_dro_follows_the_exponentiated_gradient_update(batch):
    risks = np.array([bce(e.logits, e.label) for e in each(batch)])
    q, objective = np.full(3, 1 / 3), WorstGroupRisk(3, step_size=2.0).double()
    for _ in range(3):
        q = q * np.exp(2.0 * risks) / (q * np.exp(2.0 * risks)).sum()
        assert objective(batch) == pytest.approx(q @ risks)


def test_info_nce_has_its_closed_form_on_orthogonal_views():
    expected = -np.log(np.exp(2) / (np.exp(2) + 3))
    assert info_nce(torch.eye(4), 7 * torch.eye(4), 0.5) == pytest.approx(expected)


def test_the_public_penalties_are_those_of_a_default_study(batch):
    job = SimpleNamespace(
        settings=MethodSettings(), environments=3, features=SimpleNamespace(outcome=BINARY)
    )
    ours = practice_invariant.objective(job).penalties.values()
    as_trained = batch._replace(h=standardised(batch.h)[0])
    for public, (_, term) in zip((EnvironmentAdversary(), InvariantRisk()), ours, strict=True):
        assert public(batch.h, batch.label, batch.environment) == pytest.approx(term(as_trained))
