"""Rules for the standard library, keyed by package and class so that nothing has to be imported."""

import gc
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from decimal import Decimal
from enum import Flag
from operator import attrgetter
from random import Random
from types import FunctionType, ModuleType, UnionType
from typing import Any, Union, get_args, get_origin

from lzreplay._encoding.rules.registry import name_of
from lzreplay._encoding.wire.messagepack import INTEGERS
from lzreplay._encoding.wire.terms import (
    MACHINERY,
    Change,
    Form,
    Items,
    Name,
    Pairs,
    Refusal,
    Rule,
    class_name,
    ordered,
    record,
    refuse,
    unordered,
)


def fields(kind: str, *names: str, change: Change = Change.ANYHOW) -> Rule:
    """A value that its public attributes describe in full."""
    return Rule(lambda value: record(kind, **{name: getattr(value, name) for name in names}), change)


def _text(kind: str, to_text: Callable[[Any], str] = str, owns: tuple[str, ...] = ()) -> Rule:
    return Rule(lambda value: Form((kind, to_text(value))), Change.NEVER, frozenset(owns))


def _decimal(value: Any) -> Form:
    # The context chooses between `e` and `E`.
    return Form(("decimal", Decimal.__str__(value).replace("e", "E")))


def _int(value: int) -> int | Form:
    number = int.__int__(value)
    if number in INTEGERS:
        return number
    size = (~number if number < 0 else number).bit_length() // 8 + 1
    return Form(("int", number.to_bytes(size, signed=True)))


def _enum(member: Any) -> Form:
    cls, name, value = type(member), member._name_, member._value_
    if isinstance(member, Flag):
        # Python's own name for a combination differs between versions.
        bits = {flag._value_: flag._name_ for flag in cls}
        name = "|".join(bits[bit] for bit in sorted(bits) if bit & value)
    return Form(("enum", name_of(cls), name, None if type(value) is object else value))


def _function(function: Any) -> Form:
    if not _has_own_name(function):
        raise Refusal(
            function,
            "a lambda or inner function cannot be told from another by its name",
            "Use a method or a module-level function, with functools.partial for its arguments.",
        )
    return Form(("function", Name(function.__qualname__)))


def _has_own_name(function: Any) -> bool:
    name = function.__qualname__
    return "<" not in name and (not function.__closure__ or _is_defined_as(function, name))


def _is_defined_as(function: Any, name: str) -> bool:
    """Whether `name` means this very function, and not the one that it wraps."""
    inner = function
    while hasattr(inner, "__wrapped__"):
        inner = inner.__wrapped__
    first, *rest = name.split(".")
    found = getattr(inner, "__globals__", {}).get(first)
    for step in rest:
        found = getattr(found, step, None)
    return getattr(found, "__func__", found) is function


def _method(method: Any) -> Form:
    owner = getattr(method, "__self__", None)
    if owner is None or isinstance(owner, ModuleType):
        return Form(("function", Name(class_name(method))))
    return record("method", owner=owner, function=getattr(method, "__func__", method.__name__))


def _any_method(method: Any) -> Form:
    owner, function = method.__self__, method.__func__
    if type(function) is not FunctionType or _has_own_name(function):
        return _method(method)
    cls = owner if isinstance(owner, type) else type(owner)
    return record("method", owner=owner, function=_as_member(function, cls))


def _as_member(function: object, cls: type) -> object:
    """A decorator's wrapper, or a method of a local class, goes by the name that its class has for it."""
    for owner in cls.__mro__:
        for name, member in vars(owner).items():
            if (member.__func__ if type(member) is classmethod else member) is function:
                return Form(("function", Name(f"{name_of(owner)}.{name}")))
    return function


def _weak_target(reference: Any) -> object:
    try:
        # A proxy offers no other way to its target.
        target = reference.__repr__.__self__ if type(reference) in weakref.ProxyTypes else reference()
    except ReferenceError:
        target = None
    return WEAK.describe(reference) if target is None else target


def _type_hint(hint: Any) -> Form:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is None:
        return Form(("constant", hint.__name__))
    if origin is Union or origin is UnionType:
        return record("union", args=unordered(arguments))
    return record("type", origin=origin, args=list(arguments))


def _exception(error: Any) -> Form:
    state = {"args": list(error.args), "__cause__": error.__cause__}
    for cls, names in (
        (OSError, ("errno", "strerror", "filename", "filename2")),
        (ImportError, ("name", "path")),
        (SystemExit, ("code",)),
        (StopIteration, ("value",)),
    ):
        if isinstance(error, cls):
            state.update({name: getattr(error, name) for name in names})
    return record("exception", **{name: part for name, part in state.items() if part is not None})


def _random(generator: Any) -> Form:
    _, words, gauss_next = Random.getstate(generator)
    state = b"".join([word.to_bytes(4) for word in words])
    return record("Random", state=state, gauss_next=gauss_next)


def _array(value: Any) -> Form:
    return record("array", typecode=value.typecode, items=value.tolist())


def _items(view: Any) -> Form:
    pairs = list(view)
    return record("dict_items", items=Pairs([key for key, _ in pairs], [value for _, value in pairs]))


def _set(members: Callable[[Any], Any], change: Change) -> Rule:
    return Rule(lambda value: Form(("set", unordered(members(value)))), change)


def _primitive(name: str, **read: Callable[[Any], object]) -> Rule:
    """A synchronization primitive. Who waits on it, and on which loop, is not state."""
    return Rule(
        lambda value: record(name, **{part: function(value) for part, function in read.items()}),
        owns=frozenset({"_loop"}),
        owns_initial=True,
    )


def _address_text(address: Any) -> str:
    # str() spells an IPv6 address that maps an IPv4 one differently from version to version.
    if address.version == 4:
        return ".".join(map(str, address.packed))
    scope = f"%{address.scope_id}" if address.scope_id else ""
    return f"{address.packed.hex(':', 2)}{scope}"


def _dict(value: Any) -> dict[Any, Any]:
    return dict(dict.items(value))


PATH = _text("path", lambda path: path.as_posix())
ADDRESS = _text("ip_address", _address_text)
INTERFACE = _text(
    "ip_interface",
    lambda interface: f"{_address_text(interface)}/{interface.network.prefixlen}",
    owns=("_ip", "_prefixlen", "_scope_id", "netmask", "network"),
)
NETWORK = _text(
    "ip_network",
    lambda network: f"{_address_text(network.network_address)}/{network.prefixlen}",
    owns=("_prefixlen", "hosts", "netmask", "network_address"),
)
EVENT = _primitive("Event", is_set=lambda event: event.is_set())
WEAK = refuse(
    "what it holds depends on when garbage is collected", "Keep ids or ordinary references instead."
)
WEAK_REFERENCE = Rule(_weak_target, whole=True, role="weak")
METHOD = Rule(_method)
TYPE_HINT = Rule(_type_hint, Change.NEVER, whole=True)
READ_ONCE = refuse("reading it would use it up", "Keep its items in a list.")
RESOURCE = refuse(
    "it is a resource of the running process, and not state",
    "Return its data from observe(), or call lzreplay.register_encoder for the class that holds it.",
)

RULES = {
    "builtins.int": Rule(_int, Change.NEVER),
    "builtins.float": Rule(float.__float__, Change.NEVER),
    "builtins.str": Rule(str.__str__, Change.NEVER),
    "builtins.bytes": Rule(bytes.__bytes__, Change.NEVER),
    "builtins.bytearray": Rule(lambda value: bytes(memoryview(value))),
    "builtins.memoryview": Rule(bytes),
    "builtins.list": Rule(list.copy, Change.MEMBERS),
    "builtins.dict": Rule(_dict, Change.MEMBERS),
    "builtins.tuple": Rule(lambda value: Form(("tuple", Items(tuple.__iter__(value)))), Change.PARTS),
    "builtins.set": _set(set.__iter__, Change.MEMBERS),
    "builtins.frozenset": _set(frozenset.__iter__, Change.PARTS),
    "builtins.complex": Rule(lambda value: Form(("complex", value.real, value.imag)), Change.NEVER),
    "builtins.range": fields("range", "start", "stop", "step", change=Change.NEVER),
    "builtins.slice": fields("slice", "start", "stop", "step", change=Change.PARTS),
    "builtins.ellipsis": Rule(lambda _: Form(("constant", "Ellipsis")), Change.NEVER),
    "builtins.NotImplementedType": Rule(lambda _: Form(("constant", "NotImplemented")), Change.NEVER),
    # A proxy offers no other way to the mapping behind it, whose order may count.
    "builtins.mappingproxy": Rule(lambda proxy: gc.get_referents(proxy)[0]),
    "builtins.dict_keys": _set(iter, Change.ANYHOW),
    "builtins.dict_values": Rule(lambda view: record("dict_values", items=unordered(view))),
    "builtins.dict_items": Rule(_items),
    "builtins.odict_keys": Rule(lambda view: record("odict_keys", items=list(view))),
    "builtins.odict_values": Rule(lambda view: record("odict_values", items=list(view))),
    "builtins.odict_items": Rule(lambda view: record("odict_items", items=list(view))),
    "builtins.BaseException": Rule(_exception),
    "builtins.type": Rule(lambda cls: Form(("class", name_of(cls))), Change.NEVER, whole=True),
    "builtins.function": Rule(_function, Change.NEVER, whole=True),
    "builtins.method": METHOD,
    "builtins.builtin_function_or_method": METHOD,
    "builtins.method_descriptor": METHOD,
    "builtins.module": Rule(lambda module: record("module", name=module.__name__), whole=True),
    "builtins.generator": READ_ONCE,
    "builtins.async_generator": READ_ONCE,
    "builtins.coroutine": refuse("it is a call that was never awaited", "Await it, and keep the result."),
    "array.array": Rule(_array),
    "asyncio.Event": EVENT,
    "asyncio.Lock": _primitive("Lock", locked=lambda lock: lock.locked()),
    "asyncio.Semaphore": _primitive("Semaphore", value=attrgetter("_value")),
    "asyncio.Queue": _primitive(
        "Queue", items=lambda queue: Items(queue._queue), maxsize=attrgetter("maxsize")
    ),
    "asyncio.AbstractEventLoop": RESOURCE,
    "asyncio.Future": RESOURCE,
    "collections.defaultdict": Rule(_dict, Change.MEMBERS),
    "collections.deque": Rule(
        lambda value: Form(("deque", Items(deque.__iter__(value)), value.maxlen)), Change.MEMBERS
    ),
    "collections.OrderedDict": Rule(lambda value: ordered(OrderedDict.items(value))),
    "concurrent.Executor": RESOURCE,
    "concurrent.Future": RESOURCE,
    "decimal.Decimal": Rule(_decimal, Change.NEVER),
    "decimal.Context": fields("Context", "prec", "rounding", "Emin", "Emax", "capitals", "clamp"),
    "enum.Enum": Rule(_enum, Change.PARTS, whole=True),
    "fractions.Fraction": Rule(
        lambda value: Form(("fraction", value.numerator, value.denominator)), Change.NEVER
    ),
    "functools.partial": fields("partial", "func", "args", "keywords"),
    "functools._lru_cache_wrapper": Rule(lambda cached: cached.__wrapped__, whole=True),
    "io.BytesIO": Rule(lambda file: record("BytesIO", value=file.getvalue(), position=file.tell())),
    "io.StringIO": Rule(lambda file: record("StringIO", value=file.getvalue(), position=file.tell())),
    "io._IOBase": RESOURCE,
    "ipaddress.IPv4Address": ADDRESS,
    "ipaddress.IPv6Address": ADDRESS,
    "ipaddress.IPv4Interface": INTERFACE,
    "ipaddress.IPv6Interface": INTERFACE,
    "ipaddress.IPv4Network": NETWORK,
    "ipaddress.IPv6Network": NETWORK,
    # Its repr is the only view of its position that every version has, and it holds no address.
    "itertools.count": Rule(lambda counter: record("count", position=repr(counter))),
    "logging.Handler": MACHINERY,
    "logging.Logger": MACHINERY,
    "logging.LoggerAdapter": MACHINERY,
    "multiprocessing.Condition": MACHINERY,
    "multiprocessing.SemLock": MACHINERY,
    "pathlib.Path": PATH,
    "pathlib.PosixPath": PATH,
    "pathlib.PurePath": PATH,
    "pathlib.PurePosixPath": PATH,
    "pathlib.WindowsPath": PATH,
    "pathlib.PureWindowsPath": _text("windows_path"),
    "queue.Queue": _primitive("Queue", items=lambda queue: Items(queue.queue), maxsize=attrgetter("maxsize")),
    "random.Random": Rule(_random, owns=frozenset({"gauss_next"})),
    "random.SystemRandom": RESOURCE,
    "re.Pattern": fields("Pattern", "pattern", "flags", change=Change.NEVER),
    "re.Match": fields("Match", "re", "string", "regs"),
    "socket.socket": RESOURCE,
    "sqlite3.Connection": RESOURCE,
    "sqlite3.Row": Rule(lambda row: record("Row", keys=row.keys(), values=list(row))),
    "thread.lock": MACHINERY,
    "thread.RLock": MACHINERY,
    "threading.Condition": MACHINERY,
    "threading.Event": EVENT,
    "threading.Semaphore": MACHINERY,
    "threading.Thread": RESOURCE,
    "types.GenericAlias": TYPE_HINT,
    "types.UnionType": TYPE_HINT,
    "typing.Union": TYPE_HINT,
    "typing._Final": TYPE_HINT,
    "uuid.UUID": Rule(lambda value: Form(("uuid", value.int.to_bytes(16))), Change.NEVER),
    "weakref.CallableProxyType": WEAK_REFERENCE,
    "weakref.ProxyType": WEAK_REFERENCE,
    "weakref.ReferenceType": WEAK_REFERENCE,
    "weakref.WeakKeyDictionary": WEAK,
    "weakref.WeakValueDictionary": WEAK,
    "weakrefset.WeakSet": WEAK,
}


def _context(context: Any) -> Form:
    settings = {
        name: getattr(context, name) for name in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
    }
    return record(
        "Context", traps=sorted(signal.__name__ for signal, on in context.traps.items() if on), **settings
    )


# A subclass counts by the attributes that it adds.
LOGGER_ADAPTER = Rule(
    attrgetter("logger"), Change.PARTS, frozenset({"logger", "extra", "merge_extra"}), role="machinery"
)
SINCE_2 = {
    "logging.LoggerAdapter": LOGGER_ADAPTER,
    "temporalio.LoggerAdapter": MACHINERY,
    "threading.Semaphore": RULES["asyncio.Semaphore"],
    "builtins.method": Rule(_any_method),
    "decimal.Context": Rule(_context),
}
