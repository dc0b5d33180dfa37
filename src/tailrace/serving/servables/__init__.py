"""One loaded version of a model: its endpoints, its warm-up, and the rules of each kind of request."""
