"""What a line of the user's console needs beyond what any block does."""
