"""Find where two replays disagree, the cause, and the line."""
