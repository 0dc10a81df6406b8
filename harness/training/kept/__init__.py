"""Saves a trial's model, and loads it again to predict."""
