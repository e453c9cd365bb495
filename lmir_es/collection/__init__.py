"""Reads an index's schema, statistics and term vectors, caches them, and translates filters."""
