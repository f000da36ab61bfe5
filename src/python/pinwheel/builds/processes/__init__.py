"""Running jobs as processes, which Pants can cancel and cache."""
