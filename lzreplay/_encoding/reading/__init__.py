"""Read canonical bytes back, to show values and where they differ."""
