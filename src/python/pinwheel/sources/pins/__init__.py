"""Source pins: reading, fetching, locking, moving and bisecting them."""
