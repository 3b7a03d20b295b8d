"""The models: each takes a request and gives a reply."""
