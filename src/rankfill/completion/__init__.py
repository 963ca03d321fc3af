"""`complete` from end to end: `pipeline` fits a `Model`, and a `Filling` joins its answers to the observed cells."""
