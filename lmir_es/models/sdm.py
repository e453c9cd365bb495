"""Metzler and Croft's sequential dependence model: the query's words, pairs and windows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from lmir_es.counts import TermWeights, Token
from lmir_es.errors import InputError
from lmir_es.models.language import Dirichlet
from lmir_es.models.parameters import Parameter, declare_parameter
from lmir_es.patterns import Pattern, create_phrase, create_unordered_window


class Sdm(Dirichlet):
    """Dirichlet likelihood over words and word pairs. Words get 1 - `ordered` - `unordered`."""

    name = "sdm"
    needs_positions = True

    ordered: float = declare_parameter(0.1, Parameter(0, 1, grid=(0.05, 0.1, 0.2)))
    unordered: float = declare_parameter(0.05, Parameter(0, 1, grid=(0, 0.05, 0.15)))
    window: int = declare_parameter(8, Parameter(2, 1000, is_integer=True))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ordered + self.unordered >= 1:
            raise InputError(
                "sdm: ordered + unordered must be less than 1, "
                f"got ordered={self.ordered}, unordered={self.unordered}"
            )

    def get_engine_similarity(self) -> None:
        return None

    def get_features(
        self, terms: TermWeights, texts: Iterable[tuple[float, Sequence[Token]]]
    ) -> TermWeights:
        word_weight = 1 - self.ordered - self.unordered
        features = defaultdict(
            float, {term: word_weight * weight for term, weight in terms.items()}
        )
        for weight, tokens in texts:
            # Of the tokens at one position, the shortest is the word itself.
            words = {token.position: token.term for token in sorted(tokens, reverse=True)}
            for first, second in pairwise(words[position] for position in sorted(words)):
                if first != second and not any(isinstance(t, Pattern) for t in (first, second)):
                    features[create_phrase([first, second])] += weight * self.ordered
                    features[create_unordered_window(first, second, self.window)] += (
                        weight * self.unordered
                    )
        return {feature: weight for feature, weight in features.items() if weight}
