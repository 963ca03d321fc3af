"""The choice of a low-rank model and its rank, on held-out cells."""
