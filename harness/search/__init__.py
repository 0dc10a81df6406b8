"""Search spaces, and the Keras Tuner oracles that suggest points in them."""
