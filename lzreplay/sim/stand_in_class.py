"""A class to put under the name of another, so that a call makes an instance of our subclass."""

from abc import ABCMeta
from collections.abc import Callable
from types import GenericAlias
from typing import Any


def stand_in_class(
    real: type, ours: type, construct: Callable[..., Any], alias: type[GenericAlias] = GenericAlias
) -> type:
    """It is `real` to `isinstance`, `==`, subscripts and subclasses. Only `is` can tell them apart."""

    # From ABCMeta, so that a class may have both this and an abstract class as bases.
    class StandIn(ABCMeta):
        def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any], **options: Any) -> Any:
            real_bases = tuple(real if isinstance(base, StandIn) else base for base in bases)
            return type(name, real_bases, body, **options)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return issubclass(subclass, real)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is real or other is ours

        def __hash__(cls) -> int:
            return hash(real)

        def __getitem__(cls, parameters: Any) -> GenericAlias:
            return alias(real, parameters)

    body = {"__module__": real.__module__, "__slots__": ()}
    return ABCMeta.__new__(StandIn, real.__name__, (real,), body)
