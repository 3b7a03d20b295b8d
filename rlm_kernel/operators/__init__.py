"""Matching, merging duplicates and ranking, each built on `llm_map`."""
