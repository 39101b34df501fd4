"""The one learning loop, and the learners that it drives."""
