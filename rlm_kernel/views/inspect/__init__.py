"""The inspector and the console. `reader` turns a part of a variable into JSON where it lives, and `pages` draws that."""
