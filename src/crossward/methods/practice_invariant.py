"""The paper's method: L_sup + gamma * R_inv - lambda * L_env."""

from torch import nn

from crossward.methods.contract import Job
from crossward.methods.neural import neural_method, plain_objective
from crossward.methods.settings import SearchSpace
from crossward.objectives.alternating import AlternatingAdversary
from crossward.objectives.best_response import BestResponse
from crossward.objectives.environment_classifier import EnvironmentClassifier
from crossward.objectives.gradients import EqualGradients
from crossward.objectives.optimal_weights import OptimalWeights
from crossward.objectives.reversal import ReversalAdversary
from crossward.objectives.settings import ObjectiveSettings
from crossward.training.problems import Objective

LAMBDAS: SearchSpace = {"objective.lambda": (0.03, 0.1, 0.3, 1.0)}
GAMMAS: SearchSpace = {"objective.gamma": (0.003, 0.01, 0.03, 0.1, 0.3)}


def objective(job: Job, *, adversary: bool = True, invariant_risk: bool = True) -> Objective:
    settings = job.settings.objective
    penalties = {}
    if adversary and settings.lambda_:
        penalties["adversary"] = (settings.lambda_, _adversary(job))
    if invariant_risk and settings.gamma:
        penalties["invariant_risk"] = (settings.gamma, _invariant_risk(settings))
    return Objective(
        plain_objective(job).risk,
        penalties,
        (settings.randomisation, settings.value_randomisation),
        settings.device_randomisation,
    )


def _adversary(job: Job) -> nn.Module:
    settings = job.settings.objective
    if settings.adversary == "best_response":
        return BestResponse(conditional=settings.conditional, ridge=settings.ridge)
    classifier = EnvironmentClassifier(
        job.settings.network.embedding,
        job.environments,
        conditional=settings.conditional,
        summed=settings.reduction == "sum",
    )
    if settings.adversary == "alternating":
        return AlternatingAdversary(classifier)
    return ReversalAdversary(classifier)


def _invariant_risk(settings: ObjectiveSettings) -> nn.Module:
    summed = settings.reduction == "sum"
    if settings.risk_penalty == "gradients":
        return EqualGradients(summed=summed)
    return OptimalWeights(
        ridge=settings.ridge,
        balance_classes=settings.balance_classes,
        intercepts=settings.intercepts,
        summed=summed,
    )


METHOD = neural_method(
    objective, search=LAMBDAS | GAMMAS | {"objective.randomisation": (0.0, 4.0, 8.0, 16.0)}
)
