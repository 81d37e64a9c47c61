"""How a sample was scrubbed and encrypted, so that nothing is added to one that was made another way.

The recipe is a hidden file beside the sample. It has digests alone: of the function's code, of the key or
its code, and of the sample's files, so that it does not vouch for others that take their place.
"""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from blake3 import blake3

from lzreplay._base.atomic import atomic_write
from lzreplay._base.imports import statements_behind
from lzreplay._base.locations import files_of
from lzreplay._sources.rewriting import Rewriting

_VERSION = 1


class Recipe:
    def __init__(self, sample: Path, rewriting: Rewriting) -> None:
        self._sample, self._parts = sample, {"scrub": _digest(rewriting.scrub), "key": _digest(rewriting.key)}
        self.path = (real := sample.resolve()).with_name(f".{real.name}.lzreplay")

    def difference(self) -> str | None:
        """In what way the sample that is there was made otherwise."""
        stored: dict[str, Any] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):
            read = json.loads(self.path.read_bytes())
            if read["version"] == _VERSION and self._files() <= set(read["files"]):
                stored = read
        for part, flag, other in [
            ("scrub", "--scrub", "was scrubbed by another function, or before the function was changed"),
            ("key", "--encrypt-with", "was written with another key"),
        ]:
            if stored.get(part) != self._parts[part]:
                if not stored.get(part):
                    return f"is not known to have been written with {flag}"
                return other if self._parts[part] else f"was written with {flag}, so give {flag} again"
        return None

    def save(self) -> list[Path]:
        """Returns the file that it wrote. A sample that is as the source has it needs none."""
        if not any(self._parts.values()):
            self.path.unlink(missing_ok=True)
            return []
        document = {"version": _VERSION, **self._parts, "files": sorted(self._files())}
        with atomic_write(self.path, overwrite=True) as file:
            file.write(json.dumps(document, indent=2).encode() + b"\n")
        return [self.path]

    def _files(self) -> set[str]:
        return {blake3().update_mmap(file).hexdigest(16) for file in files_of(str(self._sample))}


def _digest(given: Any) -> str | None:
    if given is None:
        return None
    text = given if isinstance(given, str) else _spelt(given)
    hasher = blake3(text.encode(errors="surrogatepass"), derive_key_context="lzreplay sample recipe")
    return hasher.hexdigest(16)


def _spelt(code: Any) -> str:
    """The name of a function, of a class or of an object's class, and the text that it depends on."""
    if isinstance(code, partial):
        return _spelt(code.func) + repr((code.args, code.keywords))
    named = code if hasattr(code, "__qualname__") else type(code)
    return "\n".join([named.__qualname__, *statements_behind(named)])
