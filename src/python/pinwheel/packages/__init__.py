"""Locked packages: recording what apt, pip, uv and conda fetch, and giving it to them offline."""
