"""Frozen values for the warm path, where importing dataclasses would double the start-up."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from typing_extensions import Self, dataclass_transform
else:

    def dataclass_transform(**_: object) -> object:
        return lambda cls: cls


def _refuse(self: object, *_: object, **__: object) -> NoReturn:
    raise AttributeError(f"{type(self).__name__} is frozen")


@dataclass_transform(frozen_default=True)
class Frozen:
    """Annotated names are the fields, in order; a class attribute is a field's default."""

    _fields = tuple[str, ...]()

    def __init_subclass__(cls) -> None:
        cls._fields = tuple(dict.fromkeys([*cls._fields, *cls.__annotations__]))

    def __init__(self, *values: Any, **named: Any) -> None:
        cls = type(self)
        if len(values) > len(cls._fields):
            raise TypeError(f"{cls.__name__} has {len(cls._fields)} fields, not {len(values)}")
        for position, name in enumerate(cls._fields):
            if position < len(values):
                vars(self)[name] = values[position]
            elif name in named:
                vars(self)[name] = named.pop(name)
            elif hasattr(cls, name):
                vars(self)[name] = getattr(cls, name)
            else:
                raise TypeError(f"{cls.__name__} needs a value for {name!r}")
        if named:
            raise TypeError(f"{cls.__name__} got an unknown or repeated {next(iter(named))!r}")

    if not TYPE_CHECKING:
        __setattr__ = __delattr__ = _refuse

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**vars(self), **changes})

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class FrozenDict(dict):  # type: ignore[type-arg]  # dict[...] needs Python 3.9
    """A real dict, so that json and pickle take it, which refuses changes."""

    if not TYPE_CHECKING:
        __setitem__ = __delitem__ = __ior__ = _refuse
        clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)
