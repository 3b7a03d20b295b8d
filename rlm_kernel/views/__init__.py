"""The views: each only reads events."""
