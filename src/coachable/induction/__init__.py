"""Rule induction from labeled examples, independent of any learner or task."""
