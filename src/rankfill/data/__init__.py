"""A description of the data: its axes, its variables and the shapes of its gaps. It knows no estimator."""
