"""From a run, a model, a function or a log to knowledge for a task."""
