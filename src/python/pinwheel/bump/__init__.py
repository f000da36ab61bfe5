"""Moving a pin, and finding the commit or release of a pin that broke a test."""
