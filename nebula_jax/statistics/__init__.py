"""Statistics in NumPy that surround inference: the geometry behind starts and moves."""
