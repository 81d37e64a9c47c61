"""Stop a varied run before it does something outside the process that the control did not do.

A made-up value can switch on telemetry, or point the subject at another server or another file.
"""

import os
import socket
import weakref
from dataclasses import dataclass
from types import FrameType
from typing import Any

from lzreplay._base.text import redact
from lzreplay._fingerprint.event import INITIAL_SEQ
from lzreplay._proof.inputs.environment import Environment
from lzreplay._proof.inputs.machine import HOST_NAMES
from lzreplay._proof.inputs.patching import is_path
from lzreplay._proof.reads import Reader, caller_at, user_frames, user_location

CONNECTION, PROGRAM, FILE = "open a connection", "start a program", "change a file"
_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
# Where among the audit event's arguments the command stands.
_PROGRAMS = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1, "os.spawn": 2}
_FORKS = ("os.fork", "os.forkpty")
_CHANGES = ("open", "sqlite3.connect", "os.mkdir", "os.remove", "os.rename", "os.truncate", "shutil.rmtree")
_SCRATCH = ("tempfile.mkstemp", "tempfile.mkdtemp")
EVENTS = frozenset([*_SENDS, *_LOOKUPS, *_PROGRAMS, *_FORKS, *_CHANGES, *_SCRATCH, "socket.bind"])

# A kind of act, and something that identifies it.
Contact = tuple[str, str]


@dataclass(frozen=True)
class Stop:
    """What a run was about to do. `stream` is None outside the replay of one."""

    act: str
    target: str
    stream: str | None
    seq: int
    event: str | None
    location: str | None

    def __str__(self) -> str:
        where = f" ({self.location})" if self.location else ""
        return f"was about to {self.act} that the control did not{where}"


class RunStopped(BaseException):
    """Not an `Exception`, so that code which retries or falls back does not carry on."""


class Guard:
    """Gathers the run's `contacts`. Where `allowed` is given, any other is refused, and put in `stops`."""

    def __init__(self, reader: Reader, environment: Environment, allowed: frozenset[Contact] | None) -> None:
        self._reader, self._environment, self._allowed = reader, environment, allowed
        self._listening: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._named_ports: set[str] = set()
        self._scratch: list[str] = []
        self.contacts: set[Contact] = set()
        self.stops: list[Stop] = []

    def hear(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if self._reader.is_bystander():
            return
        if event in _SENDS:
            try:
                self._send(arguments[1], frame)
            except RunStopped:
                # Its owner closes it only for the errors that it expects.
                if event == "socket.connect":
                    arguments[0].close()
                raise
        elif event in _LOOKUPS:
            self._look_up(*arguments[:2], frame=frame)
        elif event in _PROGRAMS:
            self._start(arguments[_PROGRAMS[event]], frame)
        elif event in _FORKS:
            self._start("a copy of itself", frame)
        elif event in _SCRATCH:
            self._scratch.append(os.path.abspath(os.fsdecode(arguments[0])))
        elif event == "socket.bind":
            if isinstance(arguments[0], socket.socket):
                self._listening.add(arguments[0])
        elif event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._change(arguments[0], frame)

    def hear_of_a_driver(self, library: str, address: str, frame: FrameType) -> None:
        """A library is about to connect in compiled code. The address may hold a password."""
        if not self._reader.is_bystander():
            self._check(CONNECTION, address, frame, shown=f"a server, through {library}")

    def _send(self, address: Any, frame: FrameType | None) -> None:
        if address is None or self._is_own(address):
            return
        if not isinstance(address, tuple):
            self._check(CONNECTION, os.fsdecode(address), frame)
        # A name that the control looked up too may have another address by now.
        elif self._allowed is None or str(address[1]) not in self._named_ports or not _is_numeric(address[0]):
            self._check(CONNECTION, f"{_text(address[0])}:{address[1]}", frame)

    def _is_own(self, address: Any) -> bool:
        """Whether the run itself listens there, as it may on a port that the system chose."""
        own = [one.getsockname() for one in list(self._listening) if one.fileno() >= 0]
        if not isinstance(address, tuple):
            return address in own
        ports = [one[1] for one in own if isinstance(one, tuple)]
        return address[0] in (*HOST_NAMES, "::1") and address[1] in ports

    def _look_up(self, host: Any, port: Any = None, *, frame: FrameType | None) -> None:
        # These are answered without a name server. The connection that may follow is checked by itself.
        if host and _text(host) not in HOST_NAMES and not _is_numeric(host):
            self._check(CONNECTION, _text(host) + (f":{port}" if port else ""), frame)
            self._named_ports.add(str(port))

    def _start(self, command: Any, frame: FrameType | None) -> None:
        parts = command if isinstance(command, list | tuple) else [command]
        words = " ".join(map(_text, parts)).split()
        program = words[2:3] if words[1:2] == ["-c"] else []
        # The same line may give the same program other arguments, such as the date.
        self._check(PROGRAM, " ".join(words), frame, f"{words[:1] + program} at {user_location(frame)}")

    def _change(self, path: object, frame: FrameType | None) -> None:
        if not is_path(path) or _text(path) in ("", ":memory:", os.devnull):
            return
        # Importing writes bytecode, and rmtree has been asked about as a whole.
        inner = frame.f_code if frame else None
        if inner and (inner.co_filename.startswith("<frozen importlib") or "_rmtree" in inner.co_name):
            return
        name = os.path.abspath(_text(path))
        is_scratch = name.startswith(tuple(self._scratch)) or (
            frame and frame.f_globals["__name__"] == "tempfile"
        )
        # Only a made-up variable is likely to name a file that matters. A log is often named by its date.
        if (self._allowed is None or self._environment.given) and not is_scratch and user_location(frame):
            self._check(FILE, name, frame)

    def _check(self, act: str, target: str, frame: FrameType | None, *aliases: str, shown: str = "") -> None:
        contacts = {(act, name) for name in (target, *aliases)}
        if self._allowed is None:
            self.contacts |= contacts
        elif contacts.isdisjoint(self._allowed):
            user = next(user_frames(frame), None)
            stream, seq = self._reader.place(caller_at(user)) if user else (None, INITIAL_SEQ)
            self.stops.append(
                Stop(act, shown or redact(target), stream, seq, self._reader.event, user_location(frame))
            )
            raise RunStopped(f"this run {self.stops[-1]}")


def _text(value: Any) -> str:
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def _is_numeric(host: object) -> bool:
    return ":" in _text(host) or _text(host).replace(".", "").isdigit()
