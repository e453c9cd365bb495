"""A seeded corpus of any size, resampled from real text."""

import gzip
import random
import re
import string
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from lmir_es.formats import read_documents

Document = dict[str, object]

_BASE64_DIGITS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"


def _decode_base64_integer(digits: str) -> int:
    return sum(
        _BASE64_DIGITS.index(digit) << 6 * position
        for position, digit in enumerate(reversed(digits))
    )


def read_entries(source: Path) -> list[str]:
    """Return the entries of a dictd dictionary (`NAME.index`), or the texts of any collection."""
    if source.suffix != ".index":
        sources = (document.source for document in read_documents(source))
        return [f"{fields.get('title', '')} {fields.get('text', '')}" for fields in sources]
    content = gzip.decompress(source.with_suffix(".dict.dz").read_bytes())
    rows = (line.split("\t") for line in source.read_text(errors="replace").splitlines())
    spans = sorted(
        {
            (_decode_base64_integer(offset), _decode_base64_integer(size))
            for word, offset, size in rows
            if word[:3] != "00-"
        }
    )
    return [
        " ".join(content[offset : offset + size].decode(errors="replace").split())
        for offset, size in spans
    ]


def create_prose_document(generator: random.Random, texts: list[str]) -> Document:
    """Return one or two entries in Anserini's format, which lmir_es also reads."""
    return {"contents": " ".join(generator.choices(texts, k=generator.randint(1, 2)))}


def create_product_document(generator: random.Random, texts: list[str]) -> Document:
    """Return a title and description from one entry, with fields for filters and aggregations."""
    words = re.findall("[A-Za-z]{2,}", generator.choice(texts))[:30] or ["item"]
    return {
        "title": " ".join([words[0], *generator.choices(words, k=generator.randint(1, 4))]),
        "text": " ".join(words),
        "brand": f"brand{int(generator.paretovariate(0.7)) % 500}",
        "category": f"category{generator.randrange(20)}",
        "price": round(generator.lognormvariate(3.5, 1), 2),
    }


def create_long_document(generator: random.Random, texts: list[str]) -> Document:
    """Return a short title and 20 kB of entries."""
    text = " ".join(generator.choices(texts, k=200))[:20_000]
    return {"title": text[:40], "text": text}


def write_corpus(
    path: Path,
    texts: list[str],
    count: int,
    create_document: Callable[[random.Random, list[str]], Document],
) -> None:
    """Write `count` generated documents to `path` atomically, as JSON Lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    generator, partial_path = random.Random(1), path.parent.with_suffix(".part")
    with partial_path.open("wb") as file:
        for number in range(count):
            file.write(
                msgspec.json.encode({"id": f"d{number}", **create_document(generator, texts)})
                + b"\n"
            )
    partial_path.replace(path)


def read_corpus(path: Path) -> Iterator[tuple[str, Document]]:
    """Yield each id and source. Anserini's `contents` becomes `text`."""
    with path.open("rb") as lines:
        for row in map(msgspec.json.decode, lines):
            yield row.pop("id"), {"text": row["contents"]} if "contents" in row else row


def recombine_queries(queries: list[str], count: int, seed: int) -> list[str]:
    """Return `count` random queries with the lengths and words of `queries`."""
    generator, words = random.Random(seed), " ".join(queries).split()
    lengths = [len(query.split()) for query in queries]
    return [" ".join(generator.sample(words, generator.choice(lengths))) for _ in range(count)]


def extend_queries(queries: list[str], count: int) -> list[str]:
    """Return `queries`, followed by recombinations of their words, `count` in total."""
    return [*queries, *recombine_queries(queries, count, 3)][:count]


def generate_warm_up_queries(texts: list[str], count: int = 600) -> list[str]:
    """Return `count` short and long queries of lower-case words from `texts`."""
    generator = random.Random(2)
    words = " ".join(generator.choices(texts, k=5000)).split()
    words = [word for word in words if word.isalpha() and word.islower()]
    return [" ".join(generator.choices(words, k=generator.choice([3, 12]))) for _ in range(count)]
