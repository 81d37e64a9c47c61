"""The compiled core and the Python one, which give the same bytes."""
