"""What every learner needs of advice: its sources, their trust, and when to override them."""
