import uuid

import pytest

from headrace_aws import AwsConfig

from .data import dumps
from .data.stream import serving_stream
from .history import RELEASES, export, has_commit, recording


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def released_tree(release, tmp_path_factory):
    """A folder with the release's `packages/` and `examples/`."""
    if not has_commit(release):
        pytest.fail(
            f"This test runs the code of release {release}, and this copy lacks that commit. "
            "Run `git fetch --unshallow` in a shallow clone, or else use a full clone.",
            pytrace=False,
        )
    return export(release, tmp_path_factory.mktemp("released"))


@pytest.fixture
def released_sqlite(release, tmp_path):
    """The URL of a database as the release left it."""
    dumps.restore_sqlite(tmp_path / "shop.db", recording(release, "sqlite.sql"))
    return f"sqlite:///{tmp_path}/shop.db"


@pytest.fixture
def released_postgres(release, postgres):
    """The URL of a schema as the release left it."""
    schema = f"released_{uuid.uuid4().hex}"
    url = postgres + ("&" if "?" in postgres else "?") + f"search_path={schema}"
    dumps.run_in_postgres(url, f"CREATE SCHEMA {schema};\n{recording(release, 'postgres.sql')}")
    yield url
    dumps.run_in_postgres(postgres, f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def released_dynamodb(release, localstack):
    """The name of a table as the release left it."""
    dynamodb, table = localstack.client("dynamodb"), f"released-{uuid.uuid4().hex}"
    dumps.restore_dynamodb(dynamodb, table, recording(release, "dynamodb.jsonl"))
    yield table
    dynamodb.delete_table(TableName=table)


@pytest.fixture
def released_stream(release, dummy_aws_credentials):
    """How to reach the stream that the release's checkpoints point into."""
    with serving_stream(recording(release, "kinesis.json")) as endpoint:
        yield AwsConfig(endpoint_url=endpoint)
