"""The public client classes: a cluster and an index, sync and async."""
