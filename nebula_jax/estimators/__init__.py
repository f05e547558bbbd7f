"""The `Nebula` estimator, its graph, and the search behind its defaults."""
