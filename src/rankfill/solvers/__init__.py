"""Fitting one family of models to observed cells."""
