"""The framework-free code that the adapters share."""
