"""Retrievers for LangChain, LlamaIndex and Haystack, and a PyTerrier transformer: an extra each."""
