"""The laws of scoring models, checked on built-in and user-defined models."""

import numpy as np
import pytest

import lmir_es
from lmir_es.errors import InputError
from tests.support.pl2 import PL2


@pytest.mark.parametrize(
    "model",
    ["bm25", "bm25(idf=rsj)", "bim", "mle", "dirichlet", "jm", "kl", "two-stage(mu=9)", "sdm"],
)
def test_built_in_models_satisfy_the_laws(model):
    lmir_es.check_laws(model, examples=5)


def test_pl2_satisfies_all_laws_except_monotonicity():
    lmir_es.check_laws(PL2(), monotone=False)
    with pytest.raises(AssertionError, match="never lowers"):
        lmir_es.check_laws("pl2")


def test_check_laws_rejects_a_score_that_depends_on_other_candidates():
    @lmir_es.register
    class RelativeLengthModel(lmir_es.Model):
        name = "relative"

        def score(self, tf, length, term):
            return tf / np.max(length, initial=1)

    with pytest.raises(AssertionError, match="other candidates"):
        lmir_es.check_laws("relative")


def test_invalid_registrations_are_rejected():
    for name in ("bm25", "My Model", ""):
        with pytest.raises(InputError, match="invalid model name"):
            lmir_es.register(lmir_es.reranker(name, len))
    with pytest.raises(InputError, match="Model subclass"):
        lmir_es.register(len)
    with pytest.raises(InputError, match="c must be a number from"):
        PL2(c=0)
