"""Estimators in the style of scikit-learn, and the search behind their defaults."""
