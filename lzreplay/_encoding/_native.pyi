"""The compiled core, which is built from the C sources in `native/`."""

from collections.abc import Callable, Iterable, Mapping
from types import MemberDescriptorType
from typing import Any, Literal, TypeAlias

from blake3 import blake3

Kind: TypeAlias = Literal[
    "form", "items", "fields", "pairs", "name",
    "tuple", "set", "frozenset", "dict",
    "date", "datetime", "decimal", "uuid",
    "immutable", "fixed_parts", "object", "opaque",
    "machinery", "sentinel", "weak",
]  # fmt: skip
Contents: TypeAlias = Literal["fixed", "dict", "referents"]

class Route:
    """How to write the instances of one class, and how to notice that one has changed.

    If `constant`, the bytes of each instance that holds nothing mutable are remembered. The other
    keywords are for the kind `object`. Each slot is its name, its descriptor, and whether it holds a
    dict of further attributes. `special` maps an attribute's name to True if the rules must judge
    it, and to False if it never counts.
    """

    def __init__(
        self,
        kind: Kind,
        *,
        constant: bool = ...,
        plain_name: str | None = ...,
        has_dict: bool = ...,
        slots: tuple[tuple[str, MemberDescriptorType, bool], ...] = ...,
        special: dict[str, bool] = ...,
        contents: Contents = ...,
    ) -> None: ...

class Writer:
    """Writes values. On one of `gives_up`, it calls `define(value, summarize, label)` instead."""

    def __init__(
        self,
        routes: dict[type, Route],
        describe: Callable[[object], object],
        rename: Callable[[str], str] | None,
        define: Callable[[object, bool, str | None], bytes],
        describe_here: Callable[[object, str | None], object],
        the_subject: object,
        gives_up: tuple[type[Exception], ...],
        new_hasher: Callable[[], blake3],
    ) -> None: ...
    def look_from(self, view: tuple[object, bool], /) -> None: ...
    def encode(self, value: object, /) -> bytes: ...
    def encode_records(self, records: Iterable[object], names: tuple[str, ...], /) -> bytes: ...
    def summarize(self, value: object, /) -> bytes: ...

class Tracker:
    """`labelled` turns any other mapping of cells into a dict whose keys are exactly str.

    The tracker forgets what it keeps whenever `rules_token` has been emptied.
    """

    def __init__(
        self,
        writer: Writer,
        keyed: blake3,
        labelled: Callable[[Mapping[Any, object]], dict[str, object]],
        rules_token: dict[None, object],
        /,
    ) -> None: ...
    def changes(self, cells: Mapping[str, object], /) -> dict[str, bytes | None]: ...
    def disagreements(self) -> dict[str, object]: ...

def fill_slots(instance: object, slots: tuple[Any, ...], /, *values: object) -> None: ...
def pack_checkpoint(seq: int, changes: Mapping[str, bytes | None], indexes: dict[str, int], /) -> bytes: ...
def pack_if_plain(value: object, /) -> bytes | None: ...
