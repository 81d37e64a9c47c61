"""Take over the standard library's clocks and sources of chance, for `prove` and for the simulator.

Each interceptor asks its owner about every call, giving the calling frame. An answer of None lets the
call through to the real function. Everything is undone when the given `ExitStack` closes.
"""
