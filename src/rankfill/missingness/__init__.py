"""Why cells are missing: the evidence, the mechanism by which values cause gaps, and the corrected distribution."""
