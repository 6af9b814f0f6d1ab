import tests.xla.conftest  # noqa: F401  # Four CPU devices.
