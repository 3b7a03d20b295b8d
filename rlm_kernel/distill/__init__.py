"""Labels most records of a map with a local classifier that has learned from the model."""
