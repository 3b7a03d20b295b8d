"""Hears model code attempt what needs the user's consent, and holds it back until that is given."""
