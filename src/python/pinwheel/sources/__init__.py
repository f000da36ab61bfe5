"""Where the files of a build come from: pins, git repositories and contexts."""
