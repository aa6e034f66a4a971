"""`gitsync demo`."""
