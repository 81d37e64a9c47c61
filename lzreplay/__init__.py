"""Verify that an event log still rebuilds the same state."""
