"""Flavors, and the jobs that turn a plan into images and wheels."""
