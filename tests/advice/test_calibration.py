import numpy as np
import pytest

from coachable.advice.calibration import calibrate_advice_weight
from coachable.advice.sources import apply_advice
from coachable.envs.masks import select_greedy_actions


@pytest.mark.parametrize("scale", [1e-3, 1e3])
@pytest.mark.parametrize("override_rate", [0.1, 0.5, 0.75, 1])
def test_weight_yields_the_requested_override_rate_at_any_scale(override_rate, scale):
    rng = np.random.default_rng(0)
    scores, masks = scale * rng.normal(size=(2000, 3)), np.ones((2000, 3), bool)
    ranks = np.tile(np.array([0, 1, 1], np.uint8), (2000, 1))
    weight = calibrate_advice_weight(scores, ranks, masks, override_rate)
    overrides = select_greedy_actions(apply_advice(scores, ranks, weight), masks)
    disagreement_count = np.count_nonzero(select_greedy_actions(scores, masks))
    assert np.count_nonzero(overrides) / disagreement_count == pytest.approx(
        override_rate, abs=0.01
    )
