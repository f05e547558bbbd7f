"""Which edges change with one variable, adjusted for others. docs/differential.md describes the method."""
