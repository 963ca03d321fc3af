"""Held-out cells, and what is learned from them: which estimators to trust at each gap, and how far."""
