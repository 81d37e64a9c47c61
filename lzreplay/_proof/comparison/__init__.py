"""Judge what differs between a revision and the working tree."""
