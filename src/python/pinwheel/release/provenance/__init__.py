"""What went into an image or a wheel, in forms that other tools read."""
