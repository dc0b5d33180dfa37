"""The functions that make, reshape and select from tensors. They are public at the top level."""
