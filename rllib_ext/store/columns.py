"""The one schema that all metrics files share, and the glossary of its columns."""

from collections.abc import Iterable
from typing import Any, get_args, get_origin

import pyarrow as pa

from rllib_ext.settings import Settings

_REAL, _WHOLE, _TEXT, _REALS = pa.float64(), pa.int64(), pa.string(), pa.list_(pa.float64())

COLUMNS: dict[str, tuple[pa.DataType, str]] = {
    "run_id": (_TEXT, "Algorithm, task, seed, and a hash of the settings that affect results."),
    "algo": (_TEXT, "The algorithm."),
    "env": (_TEXT, "The task."),
    "seed": (_WHOLE, "The seed."),
    "step": (_WHOLE, "Environment steps of this run."),
    "updates": (_WHOLE, "Critic updates so far."),
    "wall_s": (_REAL, "Seconds that the run's pack has trained and evaluated, summed over resumes."),
    "eval_return": (_REAL, "Mean return of the deterministic policy over `eval_episodes` episodes."),
    "success_rate": (_REAL, "Share of those with `success` or `is_success` in the info of any step."),
    "train_return": (_REAL, "Mean return of the last 25 training episodes."),
    "return_volatility": (_REAL, "Their sample standard deviation."),
    "critic_rank_entropy": (_REAL, "Mean rank entropy H over the weight matrices of all critics."),
    "critic_layer_entropy": (_REALS, "H of each matrix, first twin first, from a float64 SVD."),
    "critic_effective_rank": (_REALS, "exp(H) of each matrix."),
    "critic_stable_rank": (_REALS, "Σσ² / σ_max² of each matrix."),
    "value_bias": (_REAL, "Mean of estimate minus Monte Carlo return. Positive is overestimation."),
    "value_bias_first_twin": (_REAL, "The same for the first twin alone."),
    "bias_volatility": (_REAL, "Sample standard deviation of the bias over states."),
    "bias_note": (_TEXT, "Why the bias is null, when it is."),
    "actor_dormancy": (_REAL, "Share of the actor's neurons that were dormant in its latest update."),
    "critic_dormancy": (_REAL, "The same, over all critics."),
    "resets": (_WHOLE, "Soft resets so far."),
    "reset_step": (_WHOLE, "Step of the latest reset."),
    "reset_eta": (_REAL, "η of the latest reset."),
    "causal_weights": (_REALS, "The weight in force for each action."),
    "causal_fit_failures": (_WHOLE, "Fits that failed so far, leaving the last good weights."),
    "critic_loss": (
        _REAL,
        "Mean squared error of the latest update, summed over twins, without added terms.",
    ),
    "actor_loss": (_REAL, "The actor's loss in its latest update, without added terms."),
    "spectral_penalty": (_REAL, "`critic_entropy_coef` · ΣH in the latest update."),
    "alpha": (_REAL, "SAC's temperature."),
    "policy_entropy": (_REAL, "Entropy in the latest update; causally weighted for ACE."),
}


def _arrow_type(annotation: Any, default: Any) -> pa.DataType:
    """Mappings are stored as JSON text; an optional setting takes the type of what it may hold."""
    if get_origin(annotation) is tuple:
        return pa.list_(_WHOLE if default else _TEXT)
    if default is None:
        return _TEXT if str in get_args(annotation) else _WHOLE
    return {bool: pa.bool_(), int: _WHOLE, float: _REAL}.get(type(default), _TEXT)


def metrics_schema(user_columns: Iterable[str] = ()) -> pa.Schema:
    """Metrics, then settings, then the numbers that users' hooks declare."""
    return pa.schema(
        [(name, kind) for name, (kind, _) in COLUMNS.items()]
        + [
            (name, _arrow_type(field.annotation, field.default))
            for name, field in Settings.model_fields.items()
        ]
        + [(name, _REAL) for name in user_columns]
    )
