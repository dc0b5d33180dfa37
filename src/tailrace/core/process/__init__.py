"""What concerns the whole process: threads, locks, memory, limits, late imports, Ctrl-C and forks."""
