"""From what exists to a gitsync.yaml, manifests and an installed agent."""
