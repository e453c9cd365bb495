"""Retrieval effectiveness of the models on public test collections."""
