import json

import pytest


@pytest.fixture
def cli_json(cli):
    """Runs a command with --json and parses its output, which must not hold NaN or infinity."""

    def run(*arguments):
        return json.loads(cli(*arguments, "--json").out, parse_constant=pytest.fail)

    return run
