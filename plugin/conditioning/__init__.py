"""Turning readings as they come into the tidy stream that a monitor reads."""
