"""TF1's sessions, and the graphs and variables that they run."""
