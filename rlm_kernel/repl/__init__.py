"""The places where model code runs: each takes code and gives outputs."""
