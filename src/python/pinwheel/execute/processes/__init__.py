"""Running actions in processes of their own, which Pants can cancel and cache."""
