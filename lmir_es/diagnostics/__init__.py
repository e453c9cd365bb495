"""Checks of an index (`doctor`), of its scores (`verify`) and of a model (`check_laws`)."""
