"""Dockerfile stages, source pins, wheels and image tests as cached nodes of one graph."""
