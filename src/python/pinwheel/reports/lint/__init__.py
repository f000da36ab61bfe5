"""What makes a Dockerfile rebuild more than it must, or build something else tomorrow."""
