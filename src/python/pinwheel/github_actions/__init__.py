"""The programs of the GitHub Actions that this repository offers."""
