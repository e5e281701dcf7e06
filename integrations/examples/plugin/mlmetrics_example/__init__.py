"""A sink and a reader for SQLite files, and an adapter for a small trainer."""
