"""A model's answers: the types that they must fit, and how JSON, reasoning and quotes are read from a reply."""
