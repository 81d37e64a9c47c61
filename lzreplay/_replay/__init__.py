"""Drive subjects through their logs, in this process or in many."""
