"""How far the environments' vectors lie apart."""

from torch import Tensor


def spread(vectors: Tensor, *, summed: bool = False) -> Tensor:
    """The mean squared distance from the mean vector, or the sum over ordered pairs.

    For E vectors the second is 2 E^2 times the first, so only the first gives a weight the same
    meaning for any number of environments.
    """
    mean_square = (vectors - vectors.mean(0)).square().sum(1).mean()
    return 2 * len(vectors) ** 2 * mean_square if summed else mean_square
