"""The only code that imports a Keras backend. `backends` and `job` do not; the rest runs in workers."""
