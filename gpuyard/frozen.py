"""Frozen dataclasses that cost little to import.

`dataclass` compiles six methods for each class, which takes about a millisecond. A run waits for that in the client,
the link and the supervisor, for some 200 classes in all, and few of those methods are ever called.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing import dataclass_transform
else:

    def dataclass_transform(**_: object) -> Any:  # Python 3.10, which nodes may have, lacks it
        return lambda decorator: decorator


T = TypeVar("T")

# Each method, and the option of `dataclass` that makes it. `frozen` makes those that need none.
_OPTIONS = {"__init__": "init", "__repr__": "repr", "__eq__": "eq", "__hash__": "eq"}
_NONE = dict.fromkeys(_OPTIONS.values(), False)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(kind: type[T]) -> type[T]:
    """As `dataclass(frozen=True)`, but each method is compiled when it is first used."""
    kind.__doc__ = kind.__doc__ or kind.__name__  # or `dataclass` works one out, which is slow too
    dataclasses.dataclass(kind, frozen=dataclasses.is_dataclass(kind), **_NONE)  # a frozen base insists on it
    for option in (*_NONE, "frozen"):
        setattr(vars(kind)["__dataclass_params__"], option, True)
    methods = {name: _Deferred(kind, name) for name in _OPTIONS} | {"__setattr__": _refuse, "__delattr__": _refuse}
    for name in methods.keys() - vars(kind).keys():
        setattr(kind, name, methods[name])
    return kind


class _Deferred:
    def __init__(self, kind: type, name: str) -> None:
        self._kind = kind
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        """Has `dataclass` make the method for a subclass with no fields of its own, and puts it in its place."""
        kind = self._kind
        twin = type(kind.__name__, (kind,), {"__module__": kind.__module__, "__doc__": kind.__doc__})
        dataclasses.dataclass(twin, frozen=True, **_NONE | {_OPTIONS[self._name]: True})
        setattr(kind, self._name, method := vars(twin)[self._name])
        return method.__get__(instance, owner)


def _refuse(self: object, name: str, *_: object) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot change `{name}` of a {type(self).__name__}")
