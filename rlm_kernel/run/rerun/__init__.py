"""Builds on an earlier run: ask, resume, replay, fork, and Run All in a trace notebook."""
