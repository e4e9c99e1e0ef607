"""The network trained on the log loss alone."""

from crossward.methods.neural import neural_method

METHOD = neural_method()
