"""What builds read from outside: source pins and build contexts."""
