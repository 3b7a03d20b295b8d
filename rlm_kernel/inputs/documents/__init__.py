"""Turns PDF, Word and Excel files into text, and tells what that leaves out."""
