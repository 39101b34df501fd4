"""The output files of an experiment: HTML report, plots, CSV and JSON."""
