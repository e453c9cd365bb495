"""Create, load, copy, upgrade and delete indices: every operation that writes to a cluster."""
