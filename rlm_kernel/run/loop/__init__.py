"""The loop of a run: what the model is told, how its replies are read, and how recorded turns are repeated."""
