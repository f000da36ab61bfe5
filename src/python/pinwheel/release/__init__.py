"""Releasing images and wheels, and all that is done with them once they are published."""
