"""Expands a matrix, plans it, and drives its searches."""
