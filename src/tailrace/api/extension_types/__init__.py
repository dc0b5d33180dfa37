"""Users' own kinds of value, made of tensors, and the functions that they override."""
