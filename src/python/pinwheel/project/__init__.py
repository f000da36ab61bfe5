"""What the user declared, such as flavors and locks, as a plan."""
