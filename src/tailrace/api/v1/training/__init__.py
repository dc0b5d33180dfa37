"""TF1's training: optimizers, the global step, savers and monitored sessions."""
