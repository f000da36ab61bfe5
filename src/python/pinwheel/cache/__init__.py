"""What each key gave when it was built."""
