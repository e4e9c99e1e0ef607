"""The paper's ablation with lambda at zero."""

from functools import partial

from crossward.methods.neural import neural_method
from crossward.methods.practice_invariant import GAMMAS, objective

METHOD = neural_method(partial(objective, adversary=False), search=GAMMAS)
