"""The only code that talks to BuildKit and the Docker Engine."""
