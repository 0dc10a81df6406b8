"""Results with their scores, the validity check, repeats and conflicts, all computed from stored predictions."""
