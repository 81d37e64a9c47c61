"""The canonical bytes, and the terms in which rules describe a value."""
