"""Frozen settings classes, and the loading and validation of recipes (TOML files) against them."""

import codecs
import re
import tomllib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import msgspec.inspect
import numpy as np

from evovox.errors import InputError, make_unknown_name_error

_Recipe = TypeVar("_Recipe")

Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]  # or any other fraction
PositiveFloat = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
NonNegativeInt = Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]
PopulationSize = Annotated[int, msgspec.Meta(ge=4, le=10_000)]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base class of every table in a recipe."""


class ValidatedSettings(Settings, frozen=True):
    """Settings whose constructor validates as a recipe does, and raises `InputError`."""

    def __post_init__(self) -> None:
        for name, annotation, type_info in _list_fields(type(self)):
            try:
                value = _convert_value(getattr(self, name), annotation, type_info, f"{name}.")
            except (msgspec.ValidationError, TypeError) as error:
                raise InputError(
                    f"`{name}` of {type(self).__name__}: {format_validation_error(error)}."
                ) from None
            msgspec.structs.force_setattr(self, name, value)


def parse_settings(source: Any, settings_type: Any, category: str) -> Any:
    """Convert a user's argument to an instance of `settings_type`.

    Args:
        source: An instance, a dictionary of its keys, or just its tag.
        settings_type: A settings class, or a union of tagged ones.
        category: What error messages call the argument, such as "method".

    Raises:
        InputError: `source` has an unknown tag or key, or an invalid value.
    """
    if isinstance(source, settings_type):
        return source
    type_info = msgspec.inspect.type_info(settings_type)
    variants = _list_variants(type_info)
    tags = [variant.tag for variant in variants if variant.tag]
    if isinstance(source, msgspec.Struct) and source.__struct_config__.tag:
        source = source.__struct_config__.tag
    if tags and isinstance(source, str):
        if source.lower() not in tags:
            raise make_unknown_name_error(category, source, tags)
        source = {variants[0].tag_field: source.lower()}
    try:
        return _convert_value(source, settings_type, type_info, "")
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"Invalid {category}: {format_validation_error(error)}") from None


def find_recipe(source: str | Path, builtin_directory: Path) -> Path:
    """Resolve `source`, which is the name of a recipe in `builtin_directory` or a file's path.

    Raises:
        InputError: It is neither.
    """
    builtin_names = [path.stem for path in builtin_directory.glob("*.toml")]
    if source in builtin_names:
        return builtin_directory / f"{source}.toml"
    if Path(source).is_file():
        return Path(source)
    if Path(source).stem == str(source):
        raise make_unknown_name_error("recipe", str(source), builtin_names)
    raise InputError(f"{source}: no such file")


def read_text(path: Path) -> str:
    """Read a file of UTF-8, or of UTF-16 with the byte order mark that Windows tools write.

    Raises:
        InputError: The file has another encoding.
    """
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with suppress(UnicodeDecodeError):
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
        if "\0" not in text:  # UTF-16 without a byte order mark decodes with NUL characters
            return text
    raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.")


def read_recipe(path: Path, recipe_type: type[_Recipe]) -> _Recipe:
    """Load the TOML file at `path` as `recipe_type`, a settings class or a union of tagged ones.

    A table that has only some of its keys keeps the recipe's defaults for the others.

    Raises:
        InputError: The file is not valid TOML, or has an unknown key or an invalid value.
    """
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    type_info = msgspec.inspect.type_info(recipe_type)
    try:
        table = _fill_defaults(table, type_info)
        _check_names(table, type_info, "")
        return msgspec.convert(table, recipe_type, strict=False)
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"{path}: {format_validation_error(error)}") from None


def format_validation_error(error: Exception) -> str:
    """Return the message of a msgspec `error`, with its JSON path written as a recipe key."""
    return re.sub(r"`[$][.]?", "`", str(error))


@cache
def _list_fields(settings_type: type[Settings]) -> list[tuple[str, Any, Any]]:
    return [
        (field.name, field.type, msgspec.inspect.type_info(field.type))
        for field in msgspec.structs.fields(settings_type)
    ]


def _list_variants(type_info: Any) -> tuple[Any, ...]:
    return type_info.types if isinstance(type_info, msgspec.inspect.UnionType) else (type_info,)


def _convert_value(value: Any, annotation: Any, type_info: Any, key_prefix: str) -> Any:
    builtin_value = msgspec.to_builtins(value, enc_hook=_unwrap_numpy_scalar)
    _check_names(builtin_value, type_info, key_prefix)
    return msgspec.convert(builtin_value, annotation, strict=False)


def _unwrap_numpy_scalar(value: Any) -> Any:
    if not isinstance(value, np.generic):
        raise TypeError(f"{value!r} cannot be a setting")
    return value.item()


def _fill_defaults(table: dict[str, Any], type_info: Any) -> dict[str, Any]:
    for variant in _list_variants(type_info):
        if variant.tag_field is None or table.get(variant.tag_field) == variant.tag:
            defaults = {field.encode_name: field.default for field in variant.fields}
            return {key: _merge_default(defaults.get(key), value) for key, value in table.items()}
    return table


def _merge_default(default: Any, value: Any) -> Any:
    """Add the keys of the settings `default` that the table `value` lacks, recursively."""
    if not (isinstance(default, msgspec.Struct) and isinstance(value, dict)):
        return value
    config = default.__struct_config__
    if config.tag_field and value.get(config.tag_field, config.tag) != config.tag:
        return value
    defaults = {
        field.encode_name: getattr(default, field.name) for field in msgspec.structs.fields(default)
    }
    overrides = {key: _merge_default(defaults.get(key), item) for key, item in value.items()}
    return msgspec.json.decode(msgspec.json.encode(default)) | overrides


def _check_names(value: Any, type_info: Any, key_prefix: str) -> None:
    """Reject an unknown key or choice before msgspec does, in order to suggest a correction."""
    structs = [v for v in _list_variants(type_info) if isinstance(v, msgspec.inspect.StructType)]
    if isinstance(value, dict) and structs:
        struct = structs[0]
        tag_field = struct.tag_field
        if tag_field and (len(structs) > 1 or tag_field in value):
            by_tag = {str(variant.tag): variant for variant in structs}
            if tag_field not in value:
                raise InputError(
                    f"`{key_prefix}{tag_field}` is missing. Choose from: {', '.join(by_tag)}."
                )
            if str(value[tag_field]) not in by_tag:
                raise make_unknown_name_error(key_prefix + tag_field, str(value[tag_field]), by_tag)
            struct = by_tag[value[tag_field]]
        field_types = {field.encode_name: field.type for field in struct.fields}
        for key in value.keys() - {tag_field}:
            if key not in field_types:
                valid_keys = [key_prefix + name for name in field_types]
                raise make_unknown_name_error("key", key_prefix + key, valid_keys)
            _check_names(value[key], field_types[key], f"{key_prefix}{key}.")
    elif isinstance(value, list) and hasattr(type_info, "item_type"):
        for item in value:
            _check_names(item, type_info.item_type, key_prefix)
    elif isinstance(type_info, msgspec.inspect.LiteralType) and value not in type_info.values:
        choices = map(str, type_info.values)
        raise make_unknown_name_error(key_prefix.rstrip("."), str(value), choices)
