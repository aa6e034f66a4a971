"""Where each stack stands: the words for a plan or a state, and the cache that all reports read."""
