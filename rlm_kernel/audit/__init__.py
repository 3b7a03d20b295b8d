"""Counts with error bars: a random sample is checked, and corrects the counts of all the labels."""
