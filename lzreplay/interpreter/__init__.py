"""Run functions in a fresh interpreter that cannot outlive this one."""

from lzreplay.interpreter.packing import CannotSend, pack, unpack
from lzreplay.interpreter.process import Interpreter, Send, WorkerDied, WorkerSilent

__all__ = ["CannotSend", "Interpreter", "Send", "WorkerDied", "WorkerSilent", "pack", "unpack"]
