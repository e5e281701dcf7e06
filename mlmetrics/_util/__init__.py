"""Helpers that know nothing about runs."""
