"""The files that a stage reads: which they are, and private copies of them."""
