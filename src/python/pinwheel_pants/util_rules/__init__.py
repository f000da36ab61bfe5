"""The rules that the goals share."""
