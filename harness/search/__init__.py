"""Search spaces, and the oracles that suggest points in them."""
