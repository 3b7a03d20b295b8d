"""The stored runs as a list and as a browser, and links to their notebooks."""
