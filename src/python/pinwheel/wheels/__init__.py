"""Retag and audit wheels."""
