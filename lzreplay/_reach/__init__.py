"""What of the user's code and of its declared events a replay reached."""
