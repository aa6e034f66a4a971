"""From a rendered stack to a plan. Nothing here writes to a target."""
