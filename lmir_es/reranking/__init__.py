"""Reorders the engine's top hits by features of their text. It sends no search requests."""
