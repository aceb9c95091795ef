"""The conformance tests. They are a module apart, so that this plugin loads where pytest is not installed."""

PYTEST_PLUGIN = f"{__name__}.checks"
