"""Saved models: the archive, the present format, and the migration from each earlier one."""
