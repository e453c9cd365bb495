"""Result pages: the model's order, with the engine's counts, highlights and sources."""
