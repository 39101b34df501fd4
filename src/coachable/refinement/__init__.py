"""`refine`: a run's policy as a few rules, selected by measured return."""
