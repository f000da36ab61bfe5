"""The scheduler, and the job that builds each kind of node."""
