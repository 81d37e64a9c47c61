"""Stores of the `eventsourcing` library: one stream for each aggregate, or the whole log for a projection.

It does not check commands, process policies, or what lives outside an aggregate's own attributes.
No replay can see state that was changed outside an event: `check_saves` is for that.
"""
