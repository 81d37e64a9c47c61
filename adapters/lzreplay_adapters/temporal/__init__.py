"""Replay Temporal histories on the SDK's own Replayer, and compare what the workflow does and holds.

It does not check activities, code that no history reaches, local variables that never leave the
workflow, or an update validator that was loosened: a rejected update leaves no trace in a history.
"""
