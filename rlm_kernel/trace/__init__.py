"""What happened in a run: its events, the spans built from them, and their journal and notebook on disk."""
