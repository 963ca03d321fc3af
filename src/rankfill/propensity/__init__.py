"""The chance that each cell is observed: estimates from the pattern of gaps, and the weights that follow."""
