"""Stored state and user files: archives, their validation and migration, and atomic writes."""
