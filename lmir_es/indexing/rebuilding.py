"""Load a new index, and move an alias to it."""

from collections.abc import Iterable

from lmir_es.errors import InputError, UnsupportedError
from lmir_es.indexing import indices, inherited_config
from lmir_es.indexing.definitions import SHARDS, InheritedConfig, RequestedConfig
from lmir_es.indexing.numbers import NumberNormalizer
from lmir_es.indexing.records import IndexRecord
from lmir_es.indexing.staging import stage_index
from lmir_es.indexing.writing import LoadReport, ProgressCallback
from lmir_es.json_values import Json
from lmir_es.transport.drivers import Driver


def rebuild_alias(
    driver: Driver,
    alias: str,
    records: Iterable[IndexRecord],
    config: RequestedConfig,
    delete_old: bool,
    progress: ProgressCallback,
    numbers: NumberNormalizer,
) -> LoadReport:
    """Load `records` into a new index, and atomically move `alias` to it."""
    old_indices = driver.run(indices.find_schemas(alias))
    if any(index.name == alias for index in old_indices):
        raise InputError(f"{alias!r} is an index; a rebuild needs the name of an alias")
    if delete_old and not all(index.meta for index in old_indices):
        raise UnsupportedError(
            f"lmir_es did not create every index of {alias!r}, so it will not delete them"
        )
    inherited = InheritedConfig()
    if old_indices and old_indices[-1].meta:
        inherited = inherited_config.inherit_config(old_indices[-1], keep_inferred=False)
    elif old_indices:
        inherited = InheritedConfig(settings={SHARDS: old_indices[-1].settings.get(SHARDS, 1)})
    with stage_index(driver, alias, config, inherited, {}, numbers) as staged:
        staged.write_records(records, progress)
        if not staged.writer.report.loaded:
            raise InputError(f"there were no documents, so {alias!r} is unchanged")
        # A filter or routing on the alias must move with it.
        aliases = driver.run(indices.fetch_aliases(old_indices[-1].name)) if old_indices else {}
        options = aliases.get(alias, {})
        actions: list[Json] = [
            {"remove_index": {"index": index.name}}
            if delete_old
            else {"remove": {"index": index.name, "alias": alias}}
            for index in old_indices
        ]
        actions.append({"add": {"index": staged.index.name, "alias": alias, **options}})
        driver.run(staged.publish(actions))
    return staged.writer.finish_report(alias)
