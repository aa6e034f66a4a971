"""May this plan be applied now? Start at gate.py; each other file is one gate."""
