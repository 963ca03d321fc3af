"""What a pattern of observed cells proves about the rank, and the search for the lowest rank that fits."""
