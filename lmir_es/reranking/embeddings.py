"""Static embedding tables: one vector for each token of a tokenizer, and no model to run."""

import functools
import os
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from lmir_es.errors import InputError

Vectors: TypeAlias = NDArray[np.float32]

_MIN_NORM = np.float32(1e-9)
_TABLE_FILES = ("model.safetensors", "tokenizer.json")
_MODEL_CARD = "README.md"


class EmbeddingTable:
    """A tokenizer, and one row of `vectors` for each of its tokens."""

    def __init__(self, vectors: Any, tokenizer_path: Path, *, is_multilingual: bool) -> None:
        self.vectors = vectors
        self.is_multilingual = is_multilingual
        tokenizer: Any = Tokenizer.from_file(str(tokenizer_path))
        # From tokenizers 1.0, `encode` is a method of the compiled tokenizer.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        if len(vectors) < (token_count := self._tokenizer.get_vocab_size()):
            raise InputError(f"the table has {len(vectors)} rows for {token_count} tokens")
        sample = vectors[:: max(1, len(vectors) // 4096)].astype(np.float32)
        self.median_norm = float(np.median(np.linalg.norm(sample, axis=1)))

    def tokenize_word(self, word: str) -> list[int]:
        """Return the token ids of `word`."""
        token_ids: list[int] = self._tokenizer.encode(word, add_special_tokens=False).ids
        return token_ids

    def embed_words(self, words: Sequence[str]) -> Vectors:
        """Return the sum of each word's token vectors.

        A number gets zeros, because the sum of its digits' vectors cannot tell 15 from 51.
        """
        vectors = np.zeros((len(words), self.vectors.shape[1]), np.float32)
        for vector, word in zip(vectors, words, strict=True):
            for token_id in () if word[-1:].isdigit() else self.tokenize_word(word):
                vector += self.vectors[token_id]
        return vectors


def compute_norms(vectors: Vectors) -> Vectors:
    """Return the Euclidean norm of each row of `vectors`."""
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))


def normalize_rows(vectors: Vectors) -> Vectors:
    """Return `vectors` with unit rows. A row of zeros stays zeros."""
    return np.asarray(vectors / np.maximum(compute_norms(vectors), _MIN_NORM)[..., None])


@functools.lru_cache(4)
def load_table(name: str | None) -> EmbeddingTable:
    """Load WordLlama's table, or the Model2Vec model in the directory or hub repository `name`."""
    if name is None:
        # Importing wordllama would reconfigure the application's logging, so only its data is read.
        package = Path(str(distribution("wordllama").locate_file("wordllama")))
        tensors = load_file(package / "weights/l2_supercat_256.safetensors")
        return EmbeddingTable(
            tensors["embedding.weight"].astype(np.float32),  # half precision converts slowly
            package / "tokenizers/l2_supercat_tokenizer_config.json",
            is_multilingual=False,
        )
    directory = Path(name) if Path(name).is_dir() else _download_table(name)
    if missing := [file for file in _TABLE_FILES if not (directory / file).is_file()]:
        raise InputError(f"embeddings={name!r} is not a Model2Vec model: it has no {missing[0]}")
    try:
        tensors = load_file(directory / "model.safetensors")
        vectors = tensors["embeddings"]
        if "mapping" in tensors:  # a quantized vocabulary shares rows between tokens
            vectors = vectors[tensors["mapping"]]
        if "weights" in tensors:
            vectors = vectors * tensors["weights"].astype(np.float32)[:, None]
    except (SafetensorError, KeyError) as error:
        raise InputError(
            f"embeddings={name!r} is not a Model2Vec model: "
            f"cannot read the tensor 'embeddings' from model.safetensors ({error})"
        ) from None
    is_multilingual = bool(_read_languages(directory / _MODEL_CARD) - {"en"})
    try:
        return EmbeddingTable(
            vectors, directory / "tokenizer.json", is_multilingual=is_multilingual
        )
    except InputError as error:
        raise InputError(f"embeddings={name!r} is inconsistent: {error}") from None
    except Exception as error:  # tokenizers raises no narrower type
        raise InputError(f"embeddings={name!r} has an invalid tokenizer.json: {error}") from None


def _download_table(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=[*_TABLE_FILES, _MODEL_CARD]))
    except Exception as error:  # its own errors, those of its HTTP client, or OSError
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"embeddings={name!r} is not a directory, and cannot be downloaded from the model hub: "
            f"{cause}"
        ) from None


def _read_languages(model_card: Path) -> set[str]:
    if not model_card.is_file():
        return set()
    from huggingface_hub import metadata_load

    languages = (metadata_load(os.fspath(model_card)) or {}).get("language") or []
    return {languages} if isinstance(languages, str) else set(map(str, languages))
