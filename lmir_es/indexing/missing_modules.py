"""Adapt lmir_es's own mappings to a cluster that lacks modules. No text analysis is changed."""

from collections.abc import Collection

from lmir_es.indexing import fields
from lmir_es.json_values import Json
from lmir_es.transport.engine_modules import (
    ANALYSIS_COMMON,
    MAPPER_EXTRAS,
    build_missing_module_error,
)

META_KEY = "missing_modules"  # in `_meta.lmir_es`, for the fields that are added later
# What an index that was created without each module does instead.
FALLBACKS = {
    ANALYSIS_COMMON: "true and false are inferred as keywords",
    MAPPER_EXTRAS: "lengths are read from term vectors, which is slower",
}


def adapt_mapping(name: str, mapping: Json, missing_modules: Collection[str]) -> Json:
    """Return the `mapping` of field `name` without the parts that need `missing_modules`.

    Raise `UnsupportedError` if the field's declared type needs one of them.
    """
    if not missing_modules:
        return mapping
    subfields = dict(mapping.get("fields", {}))
    if MAPPER_EXTRAS in missing_modules and mapping.get("similarity") == "lmir_bm25":
        subfields.pop("length", None)
    if ANALYSIS_COMMON in missing_modules and (field_type := fields.get_field_type(mapping)):
        if field_type == "boolean" and fields.is_inferred(mapping):
            return fields.build_inferred_mapping("keyword")
        if field_type == "boolean":
            subject = f"the type boolean of {name!r}"
            raise build_missing_module_error(subject, ANALYSIS_COMMON, "declare it as a keyword")
        if "code" in subfields:  # filters then find the codes with a regular expression
            subfields["code"] = fields.UNNORMALIZED_CODE
    return mapping | {"fields": subfields} if "fields" in mapping else mapping


def adapt_fields(flat_fields: Json, missing_modules: Collection[str]) -> Json:
    """Apply `adapt_mapping` to each of `flat_fields`."""
    return {name: adapt_mapping(name, item, missing_modules) for name, item in flat_fields.items()}


def adapt_templates(templates: list[Json], missing_modules: Collection[str]) -> list[Json]:
    """Apply `adapt_mapping` to each of lmir_es's dynamic `templates`."""
    return [
        {name: rule | {"mapping": adapt_mapping(name, rule["mapping"], missing_modules)}}
        for template in templates
        for name, rule in template.items()
    ]


def get_missing_modules(mappings: Json) -> list[str]:
    """Return the modules that the cluster lacked when the index with `mappings` was created."""
    return list(mappings.get("_meta", {}).get("lmir_es", {}).get(META_KEY, ()))
