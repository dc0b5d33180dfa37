"""Save the values of a program's objects, and restore them."""
