"""Random ops, with TensorFlow's streams of bits."""
