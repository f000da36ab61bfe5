"""The fields of the target types. Their `help` is the reference."""
