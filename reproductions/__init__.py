"""The experiments of the papers that rankfill implements, run through its public API."""
