"""The paper's ablation with gamma at zero."""

from functools import partial

from crossward.methods.neural import neural_method
from crossward.methods.practice_invariant import LAMBDAS, objective

METHOD = neural_method(partial(objective, invariant_risk=False), search=LAMBDAS)
