"""Markov logic networks that estimate Q."""
