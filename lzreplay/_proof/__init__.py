"""Say why two replays differ: varied conditions, causes, lines, two revisions, and minimal logs."""
