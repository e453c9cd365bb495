"""`lmir-es serve`: an HTTP gateway that reranks searches and forwards the rest."""
