"""A Gaussian process over learning curves: the score as a function of config and fidelity.

Optuna's own sees one value for each trial, and takes over half a second for a proposal.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

# The fit stops early, which keeps the hyperparameters near their priors, and a proposal fast.
_MAX_FIT_EVALUATIONS = 6
_MAX_PRIOR_DEVIATIONS = 4
_MIN_NOISE_VARIANCE = 1e-4


class Inputs(NamedTuple):
    """Parallel arrays with one element for each observation."""

    features: np.ndarray  # [observation, feature]
    fidelities: np.ndarray  # 0 at the first rung and 1 at the end of a trial.
    trials: np.ndarray  # The observations of one trial have equal integers.

    def concatenate(self, other: "Inputs") -> "Inputs":
        """Return these observations, followed by those of `other`."""
        return Inputs(*map(np.concatenate, zip(self, other, strict=True)))


def compute_squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distances between rows, [left, right]."""
    return np.maximum((left**2).sum(1)[:, None] + (right**2).sum(1) - 2 * left @ right.T, 0)


def _compute_matern(squared_distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Matérn 5/2 kernel, and its derivative by `squared_distances`."""
    scaled = np.sqrt(5 * squared_distances)
    decay = np.exp(-scaled)
    return (1 + scaled + scaled**2 / 3) * decay, -5 / 6 * (1 + scaled) * decay


def _compute_trend_kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the covariance of the curve that all configs share: offset, slope and random walk."""
    return 1 + 4 * left * right + 0.5 * np.minimum(left, right)


def _compute_trial_kernel(inputs: Inputs) -> np.ndarray:
    """Return the correlation of a trial's deviations from what its config predicts."""
    gaps = np.abs(inputs.fidelities[:, None] - inputs.fidelities)
    return (inputs.trials[:, None] == inputs.trials) * np.exp(-gaps)


class _Hyperparameters(NamedTuple):
    precisions: np.ndarray  # Inverse squared length scales: of each key, then of the fidelity.
    config_variance: float
    trial_variance: float
    noise_variance: float

    @classmethod
    def from_vector(cls, vector: np.ndarray) -> Self:
        return cls(vector[:-3], *vector[-3:])


def _assemble_covariance(
    inputs: Inputs, matern: np.ndarray, hyperparameters: _Hyperparameters
) -> np.ndarray:
    return (
        hyperparameters.config_variance * matern
        + hyperparameters.trial_variance * _compute_trial_kernel(inputs)
        + (hyperparameters.noise_variance + _MIN_NOISE_VARIANCE) * np.eye(len(matern))
        + _compute_trend_kernel(inputs.fidelities[:, None], inputs.fidelities)
    )


def _fit_hyperparameters(
    inputs: Inputs, scores: np.ndarray, feature_keys: np.ndarray
) -> _Hyperparameters:
    """Return hyperparameters near the posterior mode, under log-normal priors."""
    key_count, count = feature_keys.max() + 1, len(scores)
    medians = np.array([*[6 / key_count] * key_count, 0.5, 1, 0.05, 0.02])
    log_deviations = np.array([*[1.5] * key_count, 1, 1, 1.5, 1.5])
    columns = [inputs.features[:, feature_keys == key] for key in range(key_count)]
    columns.append(inputs.fidelities[:, None])
    distances = np.stack([compute_squared_distances(column, column) for column in columns])
    trial_kernel = _compute_trial_kernel(inputs)

    def compute_loss_and_gradient(deviations: np.ndarray) -> tuple[float, np.ndarray]:
        vector = medians * np.exp(deviations * log_deviations)
        hyperparameters = _Hyperparameters.from_vector(vector)
        matern, slopes = _compute_matern(np.tensordot(hyperparameters.precisions, distances, 1))
        factor = cho_factor(_assemble_covariance(inputs, matern, hyperparameters))
        inverse = cho_solve(factor, np.eye(count))
        weights = inverse @ scores
        loss = (weights @ scores + deviations @ deviations) / 2 + np.log(factor[0].diagonal()).sum()
        by_covariance = (inverse - np.outer(weights, weights)) / 2
        by_vector = [
            *np.tensordot(distances, hyperparameters.config_variance * slopes * by_covariance),
            np.vdot(by_covariance, matern),
            np.vdot(by_covariance, trial_kernel),
            by_covariance.trace(),
        ]
        return loss, by_vector * vector * log_deviations + deviations

    result = minimize(
        compute_loss_and_gradient,
        np.zeros(len(medians)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-_MAX_PRIOR_DEVIATIONS, _MAX_PRIOR_DEVIATIONS)] * len(medians),
        options={"maxfun": _MAX_FIT_EVALUATIONS},
    )
    return _Hyperparameters.from_vector(medians * np.exp(result.x * log_deviations))


class CurveModel:
    """The posterior of the score of a config at a fidelity."""

    def __init__(
        self, observed: Inputs, scores: np.ndarray, pending: Inputs, feature_keys: np.ndarray
    ) -> None:
        """Fit standardized `scores`. `pending` observations only reduce the variance near them.

        `feature_keys` has the index of each feature's key. A key's features share a length scale.
        """
        self._hyperparameters = _fit_hyperparameters(observed, scores, feature_keys)
        self._scales = np.sqrt(self._hyperparameters.precisions[[*feature_keys, -1]])
        self._inputs = inputs = observed.concatenate(pending)
        matern = self._correlate_with_inputs(inputs.features, inputs.fidelities)
        factor = np.linalg.cholesky(_assemble_covariance(inputs, matern, self._hyperparameters))
        self._whitening = solve_triangular(factor, np.eye(len(factor)), lower=True)
        self._whitened_scores = self._whitening[: len(scores), : len(scores)] @ scores

    @property
    def residual_variance(self) -> float:
        """The variance of a trial's score that its config does not explain."""
        return self._hyperparameters.trial_variance + self._hyperparameters.noise_variance

    def _correlate_with_inputs(self, features: np.ndarray, fidelities: np.ndarray) -> np.ndarray:
        left = np.column_stack([features, fidelities]) * self._scales
        right = np.column_stack([self._inputs.features, self._inputs.fidelities]) * self._scales
        return _compute_matern(compute_squared_distances(left, right))[0]

    def predict(self, features: np.ndarray, fidelity: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each config's score at `fidelity`."""
        fidelities = np.full(len(features), fidelity)
        config_variance = self._hyperparameters.config_variance
        covariance = config_variance * self._correlate_with_inputs(features, fidelities)
        covariance += _compute_trend_kernel(fidelities[:, None], self._inputs.fidelities)
        whitened = covariance @ self._whitening.T
        prior_variance = config_variance + _compute_trend_kernel(fidelities, fidelities)
        variance = np.maximum(prior_variance - (whitened**2).sum(1), 1e-9)
        return whitened[:, : len(self._whitened_scores)] @ self._whitened_scores, np.sqrt(variance)
