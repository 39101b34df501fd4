"""The papers' learner: tile coding and 1-norm support-vector regression with advice."""
