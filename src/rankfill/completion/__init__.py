"""The choice of a fill: candidates, their scores on held-out cells, and the search among them."""
