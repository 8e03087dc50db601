"""The arithmetic of a finished rollout, on the host: discounted sums and running moments."""

import numpy as np


def discounted_sums(terms: np.ndarray, discounts: np.ndarray, carry: np.ndarray | float = 0.0) -> np.ndarray:
    """y_t = terms_t + discounts_t · y_{t−1} along the first axis, where y_{−1} is `carry`.

    A doubling scan: log₂ T passes over the whole array, in place of T over one row.
    """
    sums, factors = terms.astype(np.float64), discounts.astype(np.float64)
    sums[0] += factors[0] * carry
    reach = 1
    while reach < len(sums):
        sums[reach:] += factors[reach:] * sums[:-reach]
        factors[reach:] *= factors[:-reach].copy()
        reach *= 2
    return sums


def merge_moments(moments: np.ndarray, seen: int, values: np.ndarray) -> None:
    """Updates (mean, variance) [2, ...] of `seen` earlier values, in place, with values [N, ...]."""
    share = len(values) / (seen + len(values))
    shift = values.mean(0, dtype=np.float64) - moments[0]
    variance = values.var(0, dtype=np.float64)
    moments[1] = (1 - share) * moments[1] + share * variance + share * (1 - share) * shift**2
    moments[0] += share * shift
