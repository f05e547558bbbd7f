"""Both papers' experiments. docs/reproduction.md has their results."""
