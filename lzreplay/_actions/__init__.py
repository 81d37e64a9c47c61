"""What can be done with a check. Each action turns one into a report."""
