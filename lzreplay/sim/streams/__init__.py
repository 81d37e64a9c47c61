"""TCP between nodes. Only the kernel's part is simulated, so asyncio's own transports run on top of it.

From the bottom up: `hosts` has names and addresses, `wire` carries packets, `tcp` keeps each socket's
state, `sockets` gives that the shape of `socket.socket`, and `loop` connects it to asyncio.
"""
