"""The search pipeline: stages that turn a weighted query into a ranking."""
