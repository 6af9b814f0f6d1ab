from dataclasses import replace

import pytest

from tpugraphs.nn.features import examples


@pytest.fixture(autouse=True)
def _forget_the_source_digest():
    examples._source_digest.cache_clear()
    yield
    examples._source_digest.cache_clear()


def fresh_cache_key():
    return replace(examples.NO_FEATURES).key


def test_every_source_pattern_of_the_cache_key_matches_a_file():
    assert fresh_cache_key().startswith("none-")


def test_a_source_pattern_that_matches_no_file_is_an_error(monkeypatch):
    monkeypatch.setattr(examples, "_SOURCES", (*examples._SOURCES, "moved_away/*.py"))
    with pytest.raises(FileNotFoundError, match=r"moved_away.*matches no file"):
        fresh_cache_key()
