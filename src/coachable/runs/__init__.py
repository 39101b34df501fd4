"""The agent, tasks by name, run directories, evaluation, explanation and transfer."""
