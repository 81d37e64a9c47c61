"""Watch a replay as it runs: what it writes, shares and calls."""
