"""A run in the training process: its settings, its point writer, its start and its end."""
