"""The ranking models: immutable parameter sets and their formulas. No I/O."""
