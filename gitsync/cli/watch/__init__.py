"""`gitsync watch`."""
