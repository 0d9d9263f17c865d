"""JSON through the json module's own C core. Importing json (and re) costs 0.7 of a start-up."""

from __future__ import annotations

from _json import encode_basestring_ascii, make_scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Defaults:
    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


def loads(text: str) -> Any:
    try:
        return make_scanner(_Defaults)(text, 0)[0]  # type: ignore[arg-type]
    except Exception as error:  # what the scanner raises depends on whether json is imported
        raise ValueError("not JSON") from error


def dumps(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{dumps(key)}:{dumps(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(dumps, value)) + "]"
    return "null" if value is None else repr(value).lower()  # a number, true or false
