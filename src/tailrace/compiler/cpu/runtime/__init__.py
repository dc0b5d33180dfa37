"""Running a finished program: its memory, the native loop over its steps, and the threads."""
