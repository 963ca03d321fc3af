"""Gaps that depend on the value: the evidence for them, how they arise, and the fit of values and gaps together."""
