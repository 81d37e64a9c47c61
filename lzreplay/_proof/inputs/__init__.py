"""The inputs that a replay may have besides its log: one module for each, which pins, varies or lists it."""
