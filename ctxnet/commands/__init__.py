"""The `ctxnet` command."""
