"""Show what a check found: in a terminal, as JSON, or as a page."""
