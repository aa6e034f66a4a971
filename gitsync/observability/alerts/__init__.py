"""Tells people and programs when a stack gets into trouble, and when it is out."""
