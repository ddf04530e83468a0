"""Looking into the program's objects without running any of its code.

Even ``isinstance`` and ``vars`` can: the one reads ``__class__``, the other ``__dict__``.
"""

import types
from collections.abc import Mapping
from typing import Any, TypeGuard, TypeVar

T = TypeVar("T")
MISSING: Any = object()

_bases_of = vars(type)["__mro__"].__get__
_namespace_of = vars(type)["__dict__"].__get__
class_name = vars(type)["__name__"].__get__
_BUILT_IN_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)


def is_a(value: object, kind: type[T] | tuple[type[T], ...]) -> TypeGuard[T]:
    return issubclass(type(value), kind)


def class_attribute(kind: type, name: str) -> Any:
    namespaces = map(_namespace_of, _bases_of(kind))
    return next((namespace[name] for namespace in namespaces if name in namespace), MISSING)


def attributes(value: object) -> Mapping[str, Any]:
    """What the instance itself stores, in its dict and its slots."""
    stored: Any = {}
    slots = {}
    for namespace in map(_namespace_of, _bases_of(type(value))):
        field = namespace.get("__dict__")
        if type(field) in _BUILT_IN_FIELDS:
            stored = field.__get__(value)
        for name, field in namespace.items() if "__slots__" in namespace else ():
            if is_a(field, types.MemberDescriptorType):
                try:
                    slots[name] = field.__get__(value)
                except AttributeError:  # an empty slot
                    continue
    if type(stored) is not dict:  # a class's, or one that the program put there
        stored = dict(dict.items(stored)) if is_a(stored, dict) else stored
    return {**stored, **slots} if slots else stored
