"""Transfer learning: the transfer methods, and the knowledge files that they produce."""
