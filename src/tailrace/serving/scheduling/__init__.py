"""Admission, queues, batches and deadlines."""
