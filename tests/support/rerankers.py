"""Faulty rerankers, which a gateway finds through the entry points that `install` writes."""

import time

import lmir_es


def score_slowly(query, texts):
    """Return a zero for each of `texts`, after three seconds."""
    time.sleep(3)
    return [0] * len(texts)


def fail_to_score(query, texts):
    """Raise an error that contains `query`."""
    raise RuntimeError(f"cannot score {query}")


slow = lmir_es.reranker("slow", score_slowly)
broken = lmir_es.reranker("broken", fail_to_score)


def install(directory):
    """Write a distribution to `directory` whose entry points are these rerankers."""
    metadata = directory / "faulty-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1.0\n")
    entries = "".join(f"{name} = {__name__}:{name}\n" for name in ("slow", "broken"))
    (metadata / "entry_points.txt").write_text(f"[lmir_es.models]\n{entries}")
