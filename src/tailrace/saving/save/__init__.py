"""From objects to a SavedModel or a frozen graph."""
