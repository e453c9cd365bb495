"""Evaluates, compares and tunes rankings against relevance judgements."""
