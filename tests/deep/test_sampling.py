import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coachable.deep.sampling import compute_epsilon_greedy, sample_actions


def test_exploration_follows_the_logits_except_for_the_uniform_epsilon():
    scores, logits = np.array([[-np.inf, 1.0, 2.0]]), np.log([[1, 0.75, 0.25]])
    np.testing.assert_allclose(compute_epsilon_greedy(scores, logits, 0.5, 0.1), [[0, 0.35, 0.65]])


@given(st.lists(st.sampled_from([0.0, 0.1, 0.7]), min_size=1, max_size=6).filter(any))
def test_frequencies_match_the_probabilities_including_zeros(weights):
    uniforms = np.append(np.arange(1000) / 1000, np.nextafter(1, 0))
    actions = sample_actions(np.tile(weights, (len(uniforms), 1)), uniforms)
    frequencies = np.bincount(actions, minlength=len(weights)) / len(uniforms)
    np.testing.assert_allclose(frequencies, np.divide(weights, sum(weights)), rtol=0.05)
