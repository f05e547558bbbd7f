"""The `nebula-jax` command."""
