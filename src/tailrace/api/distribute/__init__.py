"""Distribution strategies: running one step on several replicas, and keeping their variables alike."""
