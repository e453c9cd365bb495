"""Models saved in small files, so that a read-only index can have them too."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import msgspec

from lmir_es.errors import InputError
from lmir_es.models.parameters import Spec
from lmir_es.pipeline.registry import BUILT_IN_MODELS
from lmir_es.pipeline.spec import create_stage, parse_spec
from lmir_es.pipeline.stage import Stage

ModelLike: TypeAlias = str | os.PathLike[str] | Spec
"""A spec, the name or file of a saved model, or a model or stage itself."""

_FORMAT_VERSION = 1
_NAME = re.compile(r"\w[\w.-]{0,99}")


class _SavedModel(msgspec.Struct):
    """The content of a saved model's file."""

    format: int
    model: str = ""


def _is_file_name(name: str) -> bool:
    return name.lower().endswith(".json")


def _get_model_path(name: str | os.PathLike[str]) -> Path | None:
    """Return the path for a .json file name, or for a name in the user's model directory."""
    if not isinstance(name, str):
        return Path(name)
    saved_path = None
    if _NAME.fullmatch(name) and name.lower() not in BUILT_IN_MODELS:
        import platformdirs

        model_directory = platformdirs.user_config_path("lmir-es") / "models"
        saved_path = Path(os.environ.get("LMIR_ES_MODELS") or model_directory) / f"{name}.json"
    if _is_file_name(name) and not (saved_path and saved_path.exists()):
        return Path(name)
    return saved_path


def get_save_path(name: str | os.PathLike[str], *, overwrite: bool) -> Path:
    """Return the path to save `name` at; raise `InputError` if it is invalid or already exists."""
    if (path := _get_model_path(name)) is None:
        raise InputError(
            f"invalid model name {name!r}: use letters, digits, - and _, and no built-in name, "
            "or a path that ends in .json"
        )
    if not overwrite and path.exists():
        raise InputError(
            f"a model named {os.fspath(name)!r} is already saved; overwrite it, or choose another"
        )
    return path


def save_model(
    name: str | os.PathLike[str],
    model: ModelLike,
    *,
    fields: Sequence[str] = (),
    overwrite: bool = False,
) -> Path:
    """Save a model, so that `name` works wherever a spec does.

    Args:
        name: A name in the user's model directory, or a path that ends in .json.
        model: The spec or model to save.
        fields: The fields to save with it, unless the spec names its own.
        overwrite: Replace an existing model of that name.

    Returns:
        The path of the file.

    Raises:
        InputError: `name` or `model` is invalid, or the file exists and `overwrite` is not set.
    """
    from lmir_es.formats import atomic_write

    path, stage = get_save_path(name, overwrite=overwrite), resolve_model(model)
    if fields:
        stage = stage.with_fields(dict.fromkeys(fields), keep=True)
    content = msgspec.json.encode(_SavedModel(_FORMAT_VERSION, str(parse_spec(str(stage)))))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(content.decode() + "\n")
    return path


def resolve_model(model: ModelLike) -> Stage:
    """Return the stage for a spec, saved model or model object; raise `InputError` if invalid."""
    if isinstance(model, Spec):
        return create_stage(model)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be a spec such as 'bm25(k1=0.9)', not {type(model).__name__}")
    if (path := _get_model_path(model)) and path.exists():
        from lmir_es.formats import read_json

        try:
            saved = msgspec.convert(read_json(str(path)), _SavedModel)
        except (msgspec.ValidationError, InputError) as error:
            raise InputError(f"{path} is not a valid saved model: {error}") from None
        if saved.format != _FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer lmir_es")
        return parse_spec(saved.model)
    if not isinstance(model, str) or _is_file_name(model):
        raise InputError(f"there is no saved model {os.fspath(model)!r}")
    return parse_spec(model)
