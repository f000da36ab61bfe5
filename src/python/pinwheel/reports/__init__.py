"""What Pinwheel says without building: impact, why, the picture and lint."""
