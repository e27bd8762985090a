"""The two distributions of ESL Figure 7.3, whose labels have no noise."""

import numpy as np

import simkit as sk

FEATURE_COUNT = 20


# The function names are part of the distributions' reprs, which seed the data.
def first_is_large(X: np.ndarray) -> np.ndarray:
    return 1.0 * (X[:, 0] > 0.5)


def ten_sum_to_over_five(X: np.ndarray) -> np.ndarray:
    return 1.0 * (X[:, :10].sum(1) > 5)


def make_scenario(learner: str) -> tuple[sk.Distribution, sk.Learner]:
    """Return the distribution and the model path for `learner`: "neighbors" or "subsets"."""
    from scipy.stats import uniform

    if learner == "neighbors":
        distribution = sk.Classification(uniform(0, 1), FEATURE_COUNT, first_is_large)
        return distribution, sk.NearestNeighbors(range(2, 51))
    distribution = sk.Classification(uniform(0, 1), FEATURE_COUNT, ten_sum_to_over_five)
    return distribution, sk.BestSubset(range(1, FEATURE_COUNT + 1))
