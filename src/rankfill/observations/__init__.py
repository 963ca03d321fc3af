"""Observed cells: how they come in, the two layouts that hold them, and the sums over them."""
