"""Refines a question: `llm_codebook` finds its categories."""
