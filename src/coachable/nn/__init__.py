"""A multilayer perceptron in NumPy and numba, for learners that do without torch."""
