"""A sparse Bayesian additive regression, which divides a score's variance among the settings.

The model is `score = f_1(setting_1) + ... + f_k(setting_k) + noise`. Each `f` is linear in that
setting's features, and a priori is zero with probability 1/2. All are fitted jointly, so a setting
gets no credit for merely having been sampled together with an influential one.
"""

from dataclasses import dataclass

import numpy as np

# The prior variance of an effect, as a fraction of the score's, and the probability of each.
_EFFECT_VARIANCES = np.array([0, 0.003, 0.01, 0.03, 0.1, 0.3, 1])
_LOG_PRIOR = np.log([1 / 2, *[1 / 12] * 6])
_NOISE_PRIOR_SHAPE, _NOISE_PRIOR_SCALE = 0.5, 0.01  # Of an inverse gamma distribution.
_CHAIN_COUNT, _WARMUP_SWEEP_COUNT, _SAMPLED_SWEEP_COUNT = 32, 100, 100
_POLYNOMIAL_SCALES = np.array([1, 1, 0.4, 0.2])  # By degree, from 1. They favor smooth effects.


@dataclass(frozen=True)
class SettingFeatures:
    """The features of one setting, in the trials that use it and over its whole range."""

    is_active: np.ndarray  # [trial]
    observed: np.ndarray  # [active trial, feature]
    reference: np.ndarray  # [value, feature]

    @classmethod
    def from_categories(cls, is_active: np.ndarray, labels: list[str]) -> "SettingFeatures":
        """Return one-hot features for the `labels` of the active trials."""
        categories, indices = np.unique(labels, return_inverse=True)
        identity = np.eye(len(categories))
        return cls(is_active, identity[indices], identity)

    @classmethod
    def from_numbers(
        cls, is_active: np.ndarray, values: np.ndarray, reference_values: np.ndarray
    ) -> "SettingFeatures":
        """Return Legendre polynomials of the `values` of the active trials."""

        def compute_features(numbers: np.ndarray) -> np.ndarray:
            positions = np.interp(numbers, (values.min(), values.max()), (-1, 1))
            polynomials = np.polynomial.legendre.legvander(positions, len(_POLYNOMIAL_SCALES))
            return polynomials[:, 1:] * _POLYNOMIAL_SCALES

        return cls(is_active, compute_features(values), compute_features(reference_values))

    def orthogonalize(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a design matrix with centered, orthogonal columns, and their reference covariance.

        Weights of unit variance give an effect of unit variance over the setting's range. The rows
        of inactive trials are zero, so the setting that activates this one gets the mean effect.
        """
        reference = self.reference - self.reference.mean(0)
        scale = np.sqrt(np.square(reference).sum(1).mean())
        design = np.zeros((len(self.is_active), reference.shape[1]))
        design[self.is_active] = (self.observed - self.observed.mean(0)) / scale
        _, rotation = np.linalg.eigh(design.T @ design)
        reference = reference @ rotation / scale
        return design @ rotation, reference.T @ reference / len(reference) * self.is_active.mean()


def _sample_weights(
    projections: np.ndarray, norms: np.ndarray, noise: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sample one effect's prior variance and then its weights, given the other effects.

    `projections` is [chain, feature]: the residuals times the design matrix, whose columns have the
    squared `norms`. `noise` is the noise variance: [chain, 1].
    """
    prior = _EFFECT_VARIANCES[:, None, None]
    shrinkage = prior / (noise + prior * norms)  # [prior variance, chain, feature]
    log_evidence = (shrinkage * projections**2 / noise - np.log1p(prior * norms / noise)).sum(2) / 2
    log_posterior = log_evidence + _LOG_PRIOR[:, None]
    selected = (log_posterior + rng.gumbel(size=log_posterior.shape)).argmax(0)
    shrinkage = shrinkage[selected, np.arange(len(selected))]
    return rng.normal(shrinkage * projections, np.sqrt(shrinkage * noise))


def sample_effect_variances(settings: list[SettingFeatures], scores: np.ndarray) -> np.ndarray:
    """Return Gibbs samples of each effect's variance over its range: [sample, setting].

    The unit is the variance of `scores`, which must not be 0. The result is deterministic.
    """
    rng = np.random.default_rng(0)
    designs, covariances = zip(*(setting.orthogonalize() for setting in settings), strict=True)
    weights = [np.zeros((_CHAIN_COUNT, design.shape[1])) for design in designs]
    norms = [np.square(design).sum(0) for design in designs]
    residuals = np.tile((scores - scores.mean()) / scores.std(), (_CHAIN_COUNT, 1))
    noise_shape = _NOISE_PRIOR_SHAPE + (len(scores) - 1) / 2
    samples = []
    for _ in range(_WARMUP_SWEEP_COUNT + _SAMPLED_SWEEP_COUNT):
        noise_scale = _NOISE_PRIOR_SCALE + np.square(residuals).sum(1, keepdims=True) / 2
        noise = noise_scale / rng.gamma(noise_shape, size=noise_scale.shape)
        for index in rng.permutation(len(designs)):
            projections = residuals @ designs[index] + weights[index] * norms[index]
            new_weights = _sample_weights(projections, norms[index], noise, rng)
            residuals -= (new_weights - weights[index]) @ designs[index].T
            weights[index] = new_weights
        variances = [(w @ c * w).sum(1) for w, c in zip(weights, covariances, strict=True)]
        samples.append(np.stack(variances, 1))
    return np.concatenate(samples[_WARMUP_SWEEP_COUNT:])
