"""Devices, the contexts that hold them, and the way of an op to one."""
