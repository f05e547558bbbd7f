"""Closed-form statistics in NumPy that surround training: context effects, covariances, network algebra."""
