"""A small client of the OCI distribution API. It moves manifests; engines move layers."""
