"""Parses search requests, query DSL and mappings, without I/O."""
