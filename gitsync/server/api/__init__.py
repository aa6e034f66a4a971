"""`/api/v1`. Every command of the command line is one of these calls."""

from gitsync.server.api import diagnosis, events, previews, pulls, queries, stacks, steering

ROUTERS = [one.router for one in (stacks, previews, steering, events, queries, diagnosis, pulls)]
