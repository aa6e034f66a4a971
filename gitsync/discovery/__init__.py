"""From git to what each stack is asked to be."""
