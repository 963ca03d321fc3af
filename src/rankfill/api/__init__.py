"""The public functions and their results: they check what users pass, and join the other layers."""
