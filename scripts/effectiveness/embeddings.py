"""Embed a collection's documents and queries with all-MiniLM-L6-v2, for vector retrieval.

python scripts/effectiveness/embeddings.py OUTPUT_DIRECTORY COLLECTION_DIRECTORY...

It needs numpy, onnxruntime, tokenizers<1 and huggingface_hub, and not lmir_es.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # the length at which sentence-transformers truncates this model's input


class Encoder:
    """Encodes a text as the normalized mean of its token embeddings."""

    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        weights = hf_hub_download(MODEL, "onnx/model_quantized.onnx")
        self.session = onnxruntime.InferenceSession(weights, options)

    def encode_text(self, text: str) -> np.ndarray:
        """Return the unit vector of `text`."""
        ids = np.array([self.tokenizer.encode(text[: 20 * MAX_TOKENS]).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = self.session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)


def read_json_lines(path: Path) -> list[dict]:
    """Return the decoded lines of `path`."""
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    output_directory, *directories = map(Path, sys.argv[1:])
    output_directory.mkdir(parents=True, exist_ok=True)
    encode = Encoder().encode_text
    for directory in directories:
        documents, queries = (
            read_json_lines(directory / "corpus.jsonl"),
            read_json_lines(directory / "queries.jsonl"),
        )
        np.savez(
            output_directory / directory.name,
            ids=[row["_id"] for row in documents],
            documents=[encode(f"{row['title']} {row['text']}") for row in documents],
            texts=[row["text"] for row in queries],
            queries=[encode(row["text"]) for row in queries],
        )
