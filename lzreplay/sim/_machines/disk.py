"""Files whose content is durable only once synced. Creating, renaming and deleting are durable at once."""

import errno
import os
from dataclasses import dataclass, field

from lzreplay.sim._recording.decider import Decider
from lzreplay.sim._recording.tape import require_int
from lzreplay.sim._scheduling.process import crash_point

MAX_FILE_BYTES = 2**30


@dataclass
class File:
    """An unsynced change is an offset and the bytes put there, or None where the file was cut."""

    content: bytearray = field(default_factory=bytearray)
    durable: bytearray = field(default_factory=bytearray)
    unsynced: list[tuple[int, bytes | None]] = field(default_factory=list)

    def change(self, offset: int, data: bytes | None) -> None:
        _apply(self.content, offset, data)
        self.unsynced.append((offset, data))


def _apply(content: bytearray, offset: int, data: bytes | None) -> None:
    content.extend(bytes(max(0, offset - len(content))))
    if data is None:
        del content[offset:]
    else:
        content[offset : offset + len(data)] = data


def lose_power(recorder: Decider, node: str, files: dict[str, File]) -> None:
    """Each unsynced change is lost, torn or kept, whatever becomes of the others."""
    faults = recorder.faults
    for path, file in files.items():
        for offset, data in file.unsynced:
            if recorder.inject("disk.lost_write", faults.lost_write, node=node, path=path):
                continue
            if (
                data
                and data[1:]
                and recorder.inject("disk.torn_write", faults.torn_write, node=node, path=path)
            ):
                data = data[: 1 + recorder.choose_int_less_than("disk.torn_length", len(data) - 1)]
            _apply(file.durable, offset, data)
        file.unsynced.clear()
        file.content = file.durable.copy()


class Disk:
    """What the application sees of its disk. An operation that raises `OSError` has changed nothing."""

    def __init__(self, recorder: Decider, node: str, files: dict[str, File]) -> None:
        self._recorder, self._node, self._files = recorder, node, files

    def paths(self) -> list[str]:
        return sorted(self._files)

    def exists(self, path: str) -> bool:
        return path in self._files

    def read(self, path: str) -> bytes:
        return bytes(self._open("read", path).content)

    def write(self, path: str, data: bytes) -> None:
        """Replace the content. As with `open(path, "wb")`, a crash can leave the file empty."""
        data = bytes(memoryview(data))
        file = self._open("write", path, create=True)
        if file.content:
            file.change(0, None)
        file.change(0, data)

    def write_at(self, path: str, offset: int, data: bytes) -> None:
        require_int("the offset", offset, 0, MAX_FILE_BYTES)
        data = bytes(memoryview(data))
        self._open("write_at", path, create=True).change(offset, data)

    def append(self, path: str, data: bytes) -> None:
        data = bytes(memoryview(data))
        file = self._open("append", path, create=True)
        file.change(len(file.content), data)

    def truncate(self, path: str, size: int) -> None:
        require_int("the size", size, 0, MAX_FILE_BYTES)
        self._open("truncate", path).change(size, None)

    def sync(self, path: str) -> None:
        file = self._open("sync", path)
        for offset, data in file.unsynced:
            _apply(file.durable, offset, data)
        file.unsynced.clear()

    def rename(self, path: str, new_path: str) -> None:
        self._open("rename", path)
        self._files[new_path] = self._files.pop(path)

    def delete(self, path: str) -> None:
        self._open("delete", path)
        del self._files[path]

    def _open(self, operation: str, path: str, *, create: bool = False) -> File:
        crash_point()
        place = {"node": self._node, "path": path}
        self._recorder.emit(f"sim.disk.{operation}", place)
        if self._recorder.inject("disk.error", self._recorder.faults.disk_error, **place):
            raise OSError(errno.EIO, "injected disk error", path)
        if not create and path not in self._files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return self._files.setdefault(path, File())
