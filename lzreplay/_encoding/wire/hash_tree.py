"""The definition of a summary, which is what gets hashed.

A summary is the canonical bytes with each long leaf replaced by its hash, and each large container by
the root of a hash tree over its members' summaries. The tree's shape depends on the contents alone,
never on their history, and one changed member changes only the nodes above it.
"""

from zlib import crc32

from blake3 import blake3

from lzreplay._encoding.wire import messagepack as frames

INLINE_BYTES = 2048
CHUNK_MEMBERS = 64
BUCKET_ENTRIES = 32
ADDRESS_DIGITS = 8
HEX_DIGITS = [b"%x" % digit for digit in range(16)]
CHUNK, CHUNKS, BUCKET, BUCKETS, LEAF = b"\0", b"\1", b"\2", b"\3", b"\4"


def node(role: bytes, children: list[bytes]) -> bytes:
    return blake3(b"".join([role, len(children).to_bytes(4), *children])).digest()


def reference(head: bytes, root: bytes) -> bytes:
    return frames.extension_head(len(head) + len(root), frames.TREE_EXTENSION) + head + root


def chunk_nodes(role: bytes, children: list[bytes]) -> list[bytes]:
    return [node(role, children[at : at + CHUNK_MEMBERS]) for at in range(0, len(children), CHUNK_MEMBERS)]


def chunks_root(level: list[bytes]) -> bytes:
    while len(level) > CHUNK_MEMBERS:
        level = chunk_nodes(CHUNKS, level)
    return node(CHUNKS, level) if len(level) > 1 else level[0]


def addressed(key: bytes, value: bytes) -> bytes:
    """The CRC only spreads entries over buckets. Nothing rests on its being hard to collide."""
    return b"%08x%b%b" % (crc32(key), key, value)


def _buckets_root(entries: list[bytes], depth: int) -> bytes:
    if len(entries) <= BUCKET_ENTRIES or depth == ADDRESS_DIGITS:
        return node(BUCKET, sorted(entries))
    buckets: dict[bytes, list[bytes]] = {digit: [] for digit in HEX_DIGITS}
    for entry in entries:
        buckets[entry[depth : depth + 1]].append(entry)
    return node(BUCKETS, [_buckets_root(bucket, depth + 1) for bucket in buckets.values()])


def leaf(encoded: bytes) -> bytes:
    return encoded if len(encoded) <= INLINE_BYTES else reference(b"", node(LEAF, [encoded]))


def array(members: list[bytes]) -> bytes:
    if sum(map(len, members)) <= INLINE_BYTES:
        return frames.array(members)
    return reference(frames.array_head(len(members)), chunks_root(chunk_nodes(CHUNK, members)))


def mapping(entries: list[tuple[bytes, bytes]]) -> bytes:
    if sum([len(key) + len(value) for key, value in entries]) <= INLINE_BYTES:
        return frames.mapping(entries)
    root = _buckets_root([addressed(key, value) for key, value in entries], 0)
    return reference(frames.map_head(len(entries)), root)
