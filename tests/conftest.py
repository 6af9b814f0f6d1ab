import os
from pathlib import Path

import pytest

os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TPUGRAPHS_DATA"):
        pytest.skip("TPUGRAPHS_DATA does not point to the real files")
    return Path(os.environ["TPUGRAPHS_DATA"]).resolve()
