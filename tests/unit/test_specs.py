"""Model specs, saved models, and the reference implementation. No server is needed."""

import contextlib
import functools
import math
from importlib import metadata
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmir_es
from lmir_es import reference
from lmir_es.errors import InputError
from lmir_es.evaluation.grids import build_default_grid, build_grid
from lmir_es.models.engine import quantize_length
from lmir_es.pipeline.registry import BUILT_IN_MODELS as NAMES
from lmir_es.pipeline.saved_models import resolve_model
from lmir_es.pipeline.spec import parse_spec


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (" Dirichlet ( mu = 1e+3 ) ", "dirichlet(mu=1000)"),
        ("kl(lambda=0.3)", "kl(mu=0,lambda=0.3)"),
        ("bm25(b=.4, title:2, 正文:1)", "bm25(title:2,正文:1,k1=1.2,b=0.4)"),
        ("rm3(docs=3)", "dirichlet(mu=1500)+rm3(docs=3,terms=20,weight=0.5)"),
        ("rrf(engine-bm25,mle(),k=5)", "rrf(engine-bm25,mle,k=5)"),
    ],
)
def test_model_string_includes_default_parameters(spec, expected):
    assert str(parse_spec(spec)) == expected


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("dirichlet(mu=0)", "mu must be a number from 1e-12 to 1e+12, not 0"),
        ("jm(lambda=1.5)", "lambda must be a number from 1e-12 to 1"),
        ("bm25(k1=nan)", "k1 must be"),
        ("bm25(b=high)", "not high"),
        ("bm25(mu=3)", "it takes k1, b, idf"),
        ("bm25(b=1,b=0)", "given twice"),
        ("bm25(0.9)", "name=value"),
        ("bm25(k1=1", "expected ')'"),
        ("bm25(title:0)", "the weight of title"),
        ("rm3(docs=1.5)", "an integer"),
        ("kl(mu=0)", "mu or lambda"),
        ("mle+rm3", "rm3 follows"),
        ("jm+rsj", "rsj follows"),
        ("auto+rm3", "+ joins"),
        ("engine-jm(lambda=0.5)", "index set"),
        ("rrf(bm25)", "two models"),
        ("rrf(" * 200, "do not nest"),
        ("bm52", "choose from auto, bm25"),
        ("", "missing"),
        ("bm25" + " " * 1000, "at most 1000"),
    ],
    ids=lambda text: text[:24],
)
def test_invalid_spec_raises_input_error_with_cause(spec, message):
    with pytest.raises(InputError) as exc_info:
        parse_spec(spec)
    assert message in str(exc_info.value)


SPEC_FRAGMENTS = [
    *NAMES,
    *"(((),,,===:+ ",
    "mu",
    "k1",
    "lambda",
    "docs",
    "title",
    "0",
    "1",
    ".5",
    "1e+9",
    "-1",
    "inf",
    "٣",
    "1_0",
]


@settings(max_examples=1500)
# Each unknown name would otherwise read the metadata of every installed package.
@mock.patch("importlib.metadata.entry_points", functools.cache(metadata.entry_points))
@given(st.lists(st.sampled_from(SPEC_FRAGMENTS) | st.text(max_size=2), max_size=12).map("".join))
def test_any_spec_is_rejected_or_round_trips(spec):
    with contextlib.suppress(InputError):
        model = parse_spec(spec)
        try:
            assert parse_spec(str(model)) == model
        except InputError as error:
            pytest.fail(f"{model} does not parse back: {error}")


def test_every_grid_point_round_trips():
    families = [
        ["bm25(title:2,text:1)+mixture", "two-stage", "kl", "bim+rsj", "rrf(bm25,jm)"],
    ]
    models = [point.model for family in families for point in build_grid(family, None, 0)]
    models += [point.model for point in build_default_grid(["title", "text"], ["title", "text"])]
    assert len(models) > 250
    assert all(parse_spec(str(model)) == model for model in models)


def test_saved_model_round_trips_and_invalid_names_and_files_are_rejected():
    path = lmir_es.save_model("mine", "jm(lambda=0.7)")
    assert path.read_text() == '{"format":1,"model":"jm(lambda=0.7)"}\n'
    with pytest.raises(InputError, match="already saved"):
        lmir_es.save_model("mine", "bm25")
    assert resolve_model("mine") == parse_spec("jm(lambda=0.7)")
    for name in ("bm25", "../escape", ""):
        with pytest.raises(InputError, match="invalid model name"):
            lmir_es.save_model(name, "jm")
    path.write_text("{")
    with pytest.raises(InputError, match="is not a valid saved model"):
        resolve_model("mine")


def test_reference_scores_match_known_values():
    collection = reference.Collection(
        {
            "a": ["tea", "tea", "cup"],
            "b": ["tea", "cup", "pot", "lid"],
            "c": ["tea", "cup", "pot", "lid", "jar", "mug"],
            "e": [],
        }
    )
    query = collection.query(["tea", "zzz"])
    ranking = reference.search(
        collection, query, lambda d: reference.dirichlet(collection, query, d, mu=10)
    )
    assert [(d, round(score, 6)) for d, score in ranking] == [
        ("a", -0.940244),
        ("b", -1.233715),
        ("c", -1.367246),
    ]
    assert [round(reference.engine_dirichlet(collection, query, d, mu=10), 6) for d in "abc"] == [
        0.182322,
        0,
        0,
    ]
    with_factor, without_factor = (
        reference.engine_bm25(collection, query, "a", k1_factor=f) for f in (True, False)
    )
    assert (
        with_factor == pytest.approx(2.2 * without_factor) == reference.bm25(collection, query, "a")
    )
    assert reference.kl(collection, {"tea": 1, "cup": 1}, "a") == pytest.approx(
        reference.dirichlet(collection, {"tea": 1, "cup": 1}, "a") / 2 + math.log(2)
    )


def test_one_byte_length_encoding_matches_reference():
    expected = {40: 40, 41: 40, 100: 96, 500: 472, 1000: 984, 10_000: 9240}
    assert {length: reference.stored_length(length) for length in expected} == expected
    assert all(quantize_length(length) == reference.stored_length(length) for length in range(3000))


def test_every_public_name_is_importable():
    assert [getattr(lmir_es, name).__name__ for name in lmir_es.__all__] == lmir_es.__all__
    assert sorted(
        name for names in lmir_es._EXPORTS_BY_MODULE.values() for name in names
    ) == sorted(set(lmir_es.__all__) - {"LmirError"})
