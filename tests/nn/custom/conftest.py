from tests.model.conftest import _own_registry  # noqa: F401
