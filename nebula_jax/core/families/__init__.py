"""Likelihood families. A new one is a subclass of `Conjugate`, or of `Family` if it has latent variables."""
