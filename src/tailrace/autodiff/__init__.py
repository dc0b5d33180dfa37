"""Gradients: the tape, the backward pass, and their way through calls, branches and loops."""
