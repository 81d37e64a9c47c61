"""Import the working tree's code, or a git revision's."""
