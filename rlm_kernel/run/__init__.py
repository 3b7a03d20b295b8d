"""A run from its start to its answer: `rlm`, `Run`, the loop, steering, reruns and export."""
