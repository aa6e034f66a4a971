"""The stated limits. Input past one is refused before work is spent on it."""

MIB = 1024 * 1024

MANIFEST_BYTES = 32 * MIB
NAME_LENGTH = 255  # Of a folder, too: stacks are named after them, and names are indexed.
NESTING_LEVELS = 200
ALIAS_NODES = 1_000_000
RESOURCES_PER_STACK = 50_000
WEBHOOK_BYTES = 25 * MIB
