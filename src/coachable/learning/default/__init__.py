"""The default learner: fitted Q-learning, count-based exploration, and trust-weighted advice."""
