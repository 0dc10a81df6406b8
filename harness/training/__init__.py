"""Builds and trains entries. The main process may import only `engines`, `job` and `kept.seen`: they need no Keras."""
