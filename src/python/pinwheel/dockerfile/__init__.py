"""Text to instructions, to expanded words, to stages and their inputs."""
