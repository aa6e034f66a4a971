import tests.conftest  # noqa: F401  Its PATH, and its distance from the user's own settings.
