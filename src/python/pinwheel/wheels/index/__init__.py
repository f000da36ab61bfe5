"""A static package index, with one folder for each local version."""
