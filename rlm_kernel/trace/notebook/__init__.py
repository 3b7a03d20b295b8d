"""A run as a Jupyter notebook that reads as an analysis and runs again with no key."""
