"""Causal effects of actions on reward, and the entropy weights they give (Ji et al., arXiv 2402.14528)."""

import warnings
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from rllib_ext.errors import UserError

# A column counts as constant if it varies by less than this share of its size.
_CONSTANT = 1e-12
# A column counts as a combination of others if they leave less than this share of its standard deviation.
# Windows hold float32, so an exact combination still leaves about 1e-7.
_DEPENDENT = 1e-5


def causal_effects(
    observations: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    ordering: Literal["known", "search"] = "known",
) -> np.ndarray:
    """The actions' entries in the reward's row of DirectLiNGAM's adjacency matrix over [s, a, r].

    Takes a row per transition and returns [dim(A)]. `known` takes reward as a sink, which makes its row an
    adaptive lasso on all other columns; `search` also searches for the causal order.

    Columns that are constant, or linear combinations of earlier ones, are left out of the fit; such an
    action has effect 0. A constant reward gives all zeros.
    """
    if ordering not in ("known", "search"):
        raise UserError(f"The causal ordering must be 'known' or 'search', not {ordering!r}.")
    s, a, r = _table("observations", observations), _table("actions", actions), _table("rewards", rewards)
    if not len(s) == len(a) == len(r) or r.shape[1] != 1:
        raise UserError(
            "A causal fit needs one observation, action and reward per transition, "
            f"not shapes {s.shape}, {a.shape} and {r.shape}."
        )
    window = np.concatenate([s.T, a.T, r.T]).T  # column-major, as the reductions and LAPACK prefer
    spread = window.std(0)
    varying = np.flatnonzero(spread > _CONSTANT * np.abs(window).max(0))
    first_action, reward = s.shape[1], window.shape[1] - 1
    effects = np.zeros(reward)
    if reward not in varying or not np.any(varying[:-1] >= first_action):
        return effects[first_action:]

    standard = (window[:, varying] - window.mean(0)[varying]) / spread[varying]
    # R of a QR factorisation has the columns' inner products, so least squares on it has their answer.
    compact = np.asarray(np.linalg.qr(standard, mode="r"))
    independent = _independent_columns(compact)
    kept = np.flatnonzero(independent[:-1])
    causes = varying[kept]
    if len(window) <= len(causes) + 1:
        raise UserError(
            f"{len(window)} transitions cannot separate the effects of {len(varying) - 1} varying "
            "observation and action columns. Use a larger causal_window."
        )
    # A reward that is exactly linear leaves no noise from which to infer a direction.
    if ordering == "search" and independent[-1]:
        from lingam import DirectLiNGAM  # over a second of imports that `known` does without

        effects[causes] = DirectLiNGAM().fit(window[:, [*causes, reward]]).adjacency_matrix_[-1, :-1]
    else:
        columns = [*kept, -1]
        slopes = _adaptive_lasso(standard[:, columns], compact[:, columns])
        effects[causes] = slopes * spread[reward] / spread[causes]
    return effects[first_action:]


def causal_weights(
    effects: ArrayLike, actions: ArrayLike, weighting: Literal["signed", "magnitude"] = "signed"
) -> np.ndarray:
    """Entropy weights [dim(A)] that average 1, from effects b and the window's actions.

    `signed` is dim(A) · softmax(b). `magnitude` is dim(A) · softmax(m / max m) with m = |b| · sd(a), which
    depends on neither signs nor units.
    """
    if weighting not in ("signed", "magnitude"):
        raise UserError(f"The causal weighting must be 'signed' or 'magnitude', not {weighting!r}.")
    scores, a = _table("effects", effects).ravel(), _table("actions", actions)
    if a.shape[1] != len(scores):
        raise UserError(f"There are {len(scores)} causal effects for {a.shape[1]} action dimensions.")
    if weighting == "magnitude":
        scores = np.abs(scores) * a.std(0)
        scores = scores / (scores.max() or 1.0)
    odds = np.exp(scores - scores.max())
    return odds / odds.mean()


def search_seconds(rows: int, columns: int) -> float:
    """Roughly how long one core takes for a `search` fit of a window with that many columns in [s, a, r]."""
    pairs_compared = columns**3 / 3
    return pairs_compared * (1.2e-4 + 2.3e-8 * rows)  # fitted to timings of 15 to 60 columns


def _table(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    if array.ndim == 0 or len(array) == 0:
        raise UserError(f"A causal fit needs an array of {name}, not shape {array.shape}.")
    if not np.isfinite(array).all():
        raise UserError(f"The {name} of a causal fit hold NaN or infinite values.")
    return array.reshape(len(array), -1)


def _independent_columns(columns: np.ndarray) -> np.ndarray:
    """Marks the columns that are no linear combination of those before them."""
    independent = np.zeros(columns.shape[1], dtype=bool)
    basis = np.zeros_like(columns)
    for index, column in enumerate(columns.T):
        rest = column
        for _ in range(2):  # one pass of Gram-Schmidt loses orthogonality
            rest = rest - basis @ (rest @ basis)
        if np.linalg.norm(rest) > _DEPENDENT * np.linalg.norm(column):
            independent[index] = True
            basis[:, index] = rest / np.linalg.norm(rest)
    return independent


def _adaptive_lasso(standard: np.ndarray, compact: np.ndarray) -> np.ndarray:
    """Slopes of the last column on the others: least squares on what a BIC adaptive lasso keeps."""
    from sklearn.exceptions import ConvergenceWarning  # not loaded by those who only weigh or estimate
    from sklearn.linear_model import LassoLarsIC

    causes, target = compact[:, :-1], compact[:, -1]
    unpruned = np.linalg.lstsq(causes, target, rcond=None)[0]
    noise = np.sum((target - causes @ unpruned) ** 2) / (len(standard) - len(unpruned) - 1)
    lasso = LassoLarsIC(criterion="bic", noise_variance=max(noise, _DEPENDENT**2))
    with warnings.catch_warnings():
        # LARS warns when it drops a column whose adaptive weight is about zero, which is the intent.
        warnings.simplefilter("ignore", ConvergenceWarning)
        chosen = lasso.fit(standard[:, :-1] * np.abs(unpruned), standard[:, -1]).coef_ != 0
    slopes = np.zeros(len(unpruned))
    slopes[chosen] = np.linalg.lstsq(causes[:, chosen], target, rcond=None)[0]
    return slopes
