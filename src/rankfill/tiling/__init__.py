"""The pipeline for grids beyond memory: fitted on a sample, and conditioned on one tile after another."""
