"""One module for each verb that the command and the Pants goals share."""
