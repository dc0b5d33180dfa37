"""Graphs and functions from TensorFlow's messages, and back."""
