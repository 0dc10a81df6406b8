"""Metrics and verdicts, computed from stored predictions without Keras."""
