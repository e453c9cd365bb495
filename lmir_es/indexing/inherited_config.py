"""Derive the settings, analyzers and field types that a new index inherits from an existing one."""

from lmir_es.collection.index_schema import CONCURRENT_SEARCH_SETTING, IndexSchema
from lmir_es.indexing import fields
from lmir_es.indexing.analysis import has_known_analyzer
from lmir_es.indexing.definitions import (
    AUTO_REPLICAS,
    RESERVED_FIELDS,
    InheritedConfig,
    flatten_mapping,
)
from lmir_es.json_values import Json

# Settings that the engine manages per index, or that the new definition sets.
_EXCLUDED_SETTINGS = (
    *("index.uuid", "index.creation_date", "index.provided_name", "index.version."),
    *("index.history.", "index.resize.", "index.shrink.", "index.verified_", "index.blocks."),
    *("index.routing.allocation.initial_recovery.", "index.remote_store.", "index.hidden"),
    *("index.similarity.lmir_scripted.", "index.similarity.lmir_bounds."),
    CONCURRENT_SEARCH_SETTING,
    # An lmir_es index filters its stored _source, which a synthetic one does not allow.
    *("index.mapping.source.", "index.mapping.synthetic_"),
)
# Settings that mappings can depend on.
_MAPPING_SETTINGS = (
    *("index.analysis.", "index.similarity.", "index.mapping.", "index.knn"),
    *("index.max_ngram_diff", "index.max_shingle_diff"),
)
_SEARCH_ANALYZER_KEYS = ("search_analyzer", "search_quote_analyzer")
_BUILT_IN_SUBFIELDS = {"length", "stacked", "scripted", "dirichlet", "jm"}
_FORMAT_1_KEYWORD: Json = {"type": "keyword", "ignore_above": 8191}
_FORMAT_1_INFERRED = (
    _FORMAT_1_KEYWORD,
    {"type": "boolean"},
    {"type": "object"},
    {
        "type": "double",
        "coerce": False,
        "ignore_malformed": True,
        "fields": {"keyword": _FORMAT_1_KEYWORD},
    },
)
_FORMAT_1_TEMPLATES = {"strings", "integers", "fractions"}


def get_custom_subfields(mapping: Json) -> Json:
    """Return the sub-fields of `mapping` that lmir_es did not create."""
    subfields = mapping.get("fields", {})
    return {name: subfields[name] for name in subfields if name not in _BUILT_IN_SUBFIELDS}


def inherit_config(index: IndexSchema, *, keep_inferred: bool) -> InheritedConfig:
    """Return the config of the lmir_es `index`. `keep_inferred` has no effect on format 1."""
    types, mappings = {}, {}
    for name, mapping in flatten_mapping(index.mappings).items():
        field_type = fields.get_field_type(mapping)
        if name in {"title", "text"}:
            mappings[name] = {"fields": get_custom_subfields(mapping)}
            keys = (*_SEARCH_ANALYZER_KEYS, "copy_to")
            mappings[name] |= {key: mapping[key] for key in keys if key in mapping}
        elif field_type and not fields.is_inferred(mapping):
            types[name] = field_type
        elif index.meta["format"] == 1:
            mappings |= {} if mapping in _FORMAT_1_INFERRED else {name: mapping}
        elif keep_inferred or not (field_type or mapping == {"type": "object"}):
            mappings[name] = mapping
    settings = {k: v for k, v in index.settings.items() if not k.startswith(_EXCLUDED_SETTINGS)}
    templates = [
        template
        for template in index.mappings.get("dynamic_templates", ())
        if not any(name in _FORMAT_1_TEMPLATES or name.startswith("lmir_") for name in template)
    ]
    meta = {
        key: value for key, value in index.mappings.get("_meta", {}).items() if key != "lmir_es"
    }
    return InheritedConfig(
        index.meta["language"],
        ({AUTO_REPLICAS: "false"} if settings else {}) | settings,
        types,
        {name: mapping for name, mapping in mappings.items() if name not in RESERVED_FIELDS},
        {"dynamic_templates": templates, "_meta": meta},
    )


def select_mapping_settings(settings: Json) -> Json:
    """Return those `settings` that the mappings of a copy can depend on."""
    selected = {key: value for key, value in settings.items() if key.startswith(_MAPPING_SETTINGS)}
    selected.pop("index.mapping.total_fields.limit", None)
    return {key: value for key, value in selected.items() if not key.startswith(_EXCLUDED_SETTINGS)}


class SourceAnalyzers:
    """The analyzers of an index that lmir_es did not create, and the `settings` to copy them."""

    def __init__(self, index: IndexSchema) -> None:
        self.settings = select_mapping_settings(dict(index.settings))

    def _resolve_name(self, analyzer: str) -> str:
        prefix = f"index.analysis.analyzer.{analyzer}."
        definition = {
            k.removeprefix(prefix): v for k, v in self.settings.items() if k.startswith(prefix)
        }
        if not definition:
            return "standard" if analyzer == "default" else analyzer
        if not has_known_analyzer(analyzer):
            return analyzer
        # Its name would be mistaken for a language or a built-in analyzer.
        renamed = f"copied_{analyzer}"
        self.settings |= {
            f"index.analysis.analyzer.{renamed}.{k}": v for k, v in definition.items()
        }
        return renamed

    def resolve_language(self, mapping: Json) -> str:
        """Return the name, in the copy, of the analyzer of the text field `mapping`."""
        return self._resolve_name(mapping.get("analyzer", "default"))

    def get_search_analyzers(self, mapping: Json) -> Json:
        """Return the search analyzers of the text field `mapping`, including the index default."""
        analyzers = {key: mapping[key] for key in _SEARCH_ANALYZER_KEYS if key in mapping}
        has_default = any(".analyzer.default_search." in key for key in self.settings)
        if has_default and "analyzer" not in mapping:
            analyzers.setdefault("search_analyzer", "default_search")
        return analyzers
