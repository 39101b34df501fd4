"""Markov logic networks whose formulas all have the form `body AND level(state, bin)`.

Every atom of a body is evidence, so a bin's probability depends only on how many groundings of
each body are true. Inference is then exact, and weight learning is logistic regression.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy import optimize, special

from coachable.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Network:
    """Methods take `counts` (examples, formulas): the true groundings of each formula's body."""

    formula_bins: Ints
    """The bin index of each formula. A formula whose body is TRUE is the bias of its bin."""
    weights: Floats
    bin_count: int

    @classmethod
    def fit(
        cls,
        counts: Floats,
        observed: Ints,
        formula_bins: Ints,
        bins: int,
        *,
        prior_stdev: float = 1.0,
        tolerance: float = 1e-6,
    ) -> Self:
        """Fit the MAP weights under a Gaussian prior, with mutually exclusive bins.

        Args:
            observed: The bin index of each example.
            tolerance: The gradient at which to stop, in units of each weight's uncertainty.
        """
        counts, formula_bins = np.asarray(counts, float), np.asarray(formula_bins)
        one_hot = np.arange(bins)[:, None] == observed
        # The formulas of one bin are highly correlated, and L-BFGS needs many times fewer
        # iterations in whitened coordinates, where each bin's Hessian is about the identity.
        blocks = []
        for bin_index, frequency in enumerate(one_hot.mean(axis=1)):
            indices = np.flatnonzero(formula_bins == bin_index)
            inputs = np.ascontiguousarray(counts[:, indices].T)
            hessian = frequency * (1 - frequency) * inputs @ inputs.T
            hessian += np.eye(len(inputs)) / prior_stdev**2
            blocks.append((indices, inputs, np.linalg.inv(np.linalg.cholesky(hessian)).T))

        def compute_weights(whitened: Floats) -> Floats:
            weights = np.empty_like(whitened)
            for indices, _, basis in blocks:
                weights[indices] = basis @ whitened[indices]
            return weights

        def compute_loss(whitened: Floats) -> tuple[float, Floats]:
            weights = compute_weights(whitened)
            logits = np.array([weights[indices] @ inputs for indices, inputs, _ in blocks])
            log_probabilities = special.log_softmax(logits, axis=0)
            gradient = weights / prior_stdev**2
            loss = weights @ gradient / 2 - log_probabilities[one_hot].sum()
            errors = np.exp(log_probabilities) - one_hot
            for (indices, inputs, basis), error in zip(blocks, errors, strict=True):
                gradient[indices] = basis.T @ (gradient[indices] + inputs @ error)
            return float(loss), gradient

        whitened = np.zeros(len(formula_bins))
        if len(whitened):
            settings = {"method": "L-BFGS-B", "options": {"gtol": tolerance, "ftol": 0.0}}
            whitened = optimize.minimize(compute_loss, whitened, jac=True, **settings).x  # type: ignore[call-overload]
        return cls(formula_bins, compute_weights(whitened), bins)

    def probabilities(self, counts: Floats, *, exclusive: bool = True) -> Floats:
        """Return (examples, bins): a softmax, or independent sigmoids if not `exclusive`."""
        membership = self.formula_bins[:, None] == np.arange(self.bin_count)
        logits = counts @ (self.weights[:, None] * membership)
        return np.asarray(special.softmax(logits, axis=-1) if exclusive else special.expit(logits))


def fit_logistic_regression(
    features: Floats, labels: Bools, prior_stdev: float, tolerance: float = 1e-2
) -> Floats:
    """Return the weights of a binary logistic regression, without the fitted intercept."""
    inputs = np.column_stack([features, np.ones(len(features))])
    observed, bins = labels.astype(np.int64), np.ones(inputs.shape[1], np.int64)
    network = Network.fit(inputs, observed, bins, 2, prior_stdev=prior_stdev, tolerance=tolerance)
    return network.weights[:-1]
