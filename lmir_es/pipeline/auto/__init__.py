"""`auto`, the default model.

docs/internals/auto-rules.md specifies it, and reference/auto.py is its reference implementation.
"""

from lmir_es.pipeline.auto.stage import AutoStage

__all__ = ["AutoStage"]
