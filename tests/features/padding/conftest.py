import json

import pytest


@pytest.fixture
def result(cli):
    def run(*arguments):
        status, output, errors = cli(*arguments, "--json")
        assert status == 0, errors
        return json.loads(output)

    return run
