"""Find what a source covers, and a few streams that cover as much."""
