"""Small helpers that know nothing about runs."""
