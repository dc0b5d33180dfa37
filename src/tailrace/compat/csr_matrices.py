"""Sparse matrices in compressed-row form, which Keras uses to multiply two sparse tensors."""
