"""The default fill: the scale of the data, several methods, their blend, and its intervals."""
