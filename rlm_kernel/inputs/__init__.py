"""The user's data: reading files, tables, folders, documents and images, and describing them to a model."""
