"""How hard the slices of a fit are drawn towards each other. `penalties.Shrinkage` does the drawing."""

from math import prod

from rankfill.compute.arrays import Shape

# A joint mode ignores the other blocks' uncertainty, and so shrinks too little at the nominal strength of 1.
STRENGTH = 3.0


def strength_for(count: int, shape: Shape) -> float:
    """Shrinkage serves the gaps, so it fades as `count` observed cells come to fill the shape."""
    return STRENGTH * (1 - count / prod(shape))
