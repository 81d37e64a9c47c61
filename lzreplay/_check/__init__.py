"""One check: its settings, its adapters, its open session and its report."""
