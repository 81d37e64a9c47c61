"""TCP between nodes. Only the kernel's part is simulated, so asyncio's own transports run on top of it.

From the bottom up: `hosts` has names and addresses, `wire` carries packets, `tcp` keeps the sockets'
state, `sockets` gives it the standard library's shape, and `socket_loop` connects it to asyncio.
"""
