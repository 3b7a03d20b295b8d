"""`Run.export`: the root writes a run as a module, which is proved against the run's trace before it is saved."""
