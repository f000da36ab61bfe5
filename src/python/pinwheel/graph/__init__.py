"""Nodes, keys, impact and why, as pure functions of their arguments."""
