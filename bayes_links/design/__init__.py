"""From a table and a formula to validated arrays."""
