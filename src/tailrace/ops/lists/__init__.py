"""Containers of tensors: lists, TensorArrays and optionals."""
