"""Loads an entry's code, builds its model, and holds it to the rules."""
