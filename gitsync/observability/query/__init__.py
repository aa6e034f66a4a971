"""Questions in CEL about resources, across stacks and providers."""
