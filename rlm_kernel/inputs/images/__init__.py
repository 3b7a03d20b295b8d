"""Images in prompts. One travels through the text of a prompt or a record as a mark, and its bytes go beside."""
