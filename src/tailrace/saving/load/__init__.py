"""From a model's files to objects that can be called."""
