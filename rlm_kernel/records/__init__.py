"""`llm`, `llm_batch` and `llm_map`: how records are read, packed into calls, stored and found again."""
