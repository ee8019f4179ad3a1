"""The distributions of a response, given its mean and any group effects."""
