"""Lists and views of the config keys, all derived from their types and tags."""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from harn_eval.study.keys import Study, Tag
from harn_eval.study.types import Settings

Options = dict[str, Any]
SECTIONS = {
    name: field.annotation
    for name, field in Study.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Settings)
}
# Every key, dotted.
FIELDS: dict[str, FieldInfo] = {name: field for name, field in Study.model_fields.items() if name not in SECTIONS} | {
    f"{section}.{name}": field for section, model in SECTIONS.items() for name, field in model.model_fields.items()
}
TAGS: dict[str, Tag] = {
    key: next(item for item in field.metadata if isinstance(item, Tag)) for key, field in FIELDS.items()
}


def keys_with(tag: Tag) -> list[str]:
    return [key for key, tags in TAGS.items() if tag in tags]


def _list_forms(hint: Any) -> list[Any]:
    """The types that a value can be written as, shorthands included."""
    if get_origin(hint) in (Annotated, Union, UnionType):
        return [form for part in get_args(hint) for form in _list_forms(part)]
    if hasattr(hint, "json_schema_input_type"):
        return _list_forms(hint.json_schema_input_type)
    return [hint] if get_origin(hint) or (isinstance(hint, type) and hint is not NoneType) else []


def _holds_text(form: Any) -> bool:
    return form is str or (get_origin(form) in (list, dict) and any(map(_holds_text, _list_forms(get_args(form)[-1]))))


def _is_map(form: Any) -> bool:
    return get_origin(form) is dict or hasattr(form, "model_fields")


FORMS = {
    key: [f for hint in (field.annotation, *field.metadata) for f in _list_forms(hint)] for key, field in FIELDS.items()
}
# One text, however it looks: revision 1.10 is not the number 1.1, nor `[draft]` a list.
TEXT_KEYS = [key for key, forms in FORMS.items() if set(forms) - {int, bool} == {str}]
# Text, or a list or map of texts.
NAME_KEYS = [key for key, forms in FORMS.items() if any(map(_holds_text, forms))]
# These can also be set an entry at a time, as in `budgets.act`.
MAP_KEYS = [key for key, forms in FORMS.items() if any(map(_is_map, forms))]
LIST_KEYS = [key for key, forms in FORMS.items() if any(get_origin(form) is list for form in forms)]
PATH_KEYS = keys_with(Tag.PATH)
# Each of these is a list of files or globs.
GLOB_KEYS = [key for key in PATH_KEYS if key in LIST_KEYS]


def flatten(options: Options) -> Options:
    """The options by dotted key, in alphabetical order."""
    flat: Options = {}
    for key, value in options.items():
        flat |= {f"{key}.{name}": inner for name, inner in value.items()} if key in SECTIONS else {key: value}
    return dict(sorted(flat.items()))


def nest(flat: Options, under: Options | None = None) -> Options:
    """Dotted keys put in their sections, in a copy of `under`."""
    result = {key: dict(value) if key in SECTIONS else value for key, value in (under or {}).items()}
    for key, value in flat.items():
        *sections, name = key.split(".")
        holder = result
        for section in sections:
            holder = holder.setdefault(section, {})
        holder[name] = value
    return result


def select_tagged(options: Options, tag: Tag, without: Tag = Tag.NONE) -> Options:
    """The options that have one tag and lack another, by dotted key."""
    keys = {key for key in keys_with(tag) if not without & TAGS[key]}
    return {key: value for key, value in flatten(options).items() if key in keys}


def select_choices(options: Options) -> Options:
    """The statistical choices among the options, which are what a plan declares."""
    found = select_tagged(options, Tag.CHOICE)
    # Rows are unweighted either way. A run may ask for `none`, after its plan was declared.
    return found | {"columns.weight": None} if found.get("columns.weight") == "none" else found


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a value, with `change` applied to every text in it but the keys of maps."""
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def with_paths(options: Options, change: Callable[[str], str]) -> Options:
    """The options with `change` applied to every path."""
    return nest(map_texts(select_tagged(options, Tag.PATH), change), options)


def with_keys(study: Study, values: Options) -> Study:
    """The study as if it had been given these dotted keys too. They are not validated again."""
    changes = nest(values)
    sections = {name: getattr(study, name).model_copy(update=changes[name]) for name in changes if name in SECTIONS}
    changed = study.model_copy(update=changes | sections)
    changed._given = study.given.union(values)
    return changed
