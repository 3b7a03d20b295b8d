"""Quotes: finds them in what a model was given, and keeps their places for a trace and its views."""
