"""Top-k retrieval: from a scorer to a ranking that is proven exact."""
