"""Say why two replays differ: varied conditions, causes, lines, two revisions, and minimal logs."""

from lzreplay.proof.prove import prove_target

__all__ = ["prove_target"]
