"""What each Pants goal does with our targets."""
