"""Transformations of a function's nodes. They are made of `driver`, which applies rules, and `copying`."""
