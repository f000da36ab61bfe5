"""Running a build: the scheduler, and the actions that it runs."""
