"""Variables, and the objects that own them and tell checkpoints so."""
