"""Tapes, symbolic and custom gradients, Jacobians and Hessians."""
