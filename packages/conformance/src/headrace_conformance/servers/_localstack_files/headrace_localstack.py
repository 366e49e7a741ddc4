# mypy: ignore-errors
"""Starts LocalStack outside a container. It runs in LocalStack's environment, not in ours."""

import os
import threading
from functools import partial

from localstack.services.plugins import Service, aws_provider


@aws_provider(api="dynamodb", name="moto")
def dynamodb_on_moto():
    """DynamoDB from the bundled moto, since the usual provider downloads a Java program."""
    from localstack.aws.api.dynamodb import DynamodbApi
    from localstack.services.moto import MotoFallbackDispatcher

    # moto's conditional writes are not atomic between threads.
    turn = threading.Lock()

    def in_turn(operation, context, request):
        with turn:
            return operation(context, request)

    def operations(provider):
        table = MotoFallbackDispatcher(provider)
        return {name: partial(in_turn, operation) for name, operation in table.items()}

    return Service.for_provider(DynamodbApi(), dispatch_table_factory=operations)


@aws_provider(api="dynamodbstreams", name="moto")
def streams_on_moto():
    """The streams of moto's tables, of which the usual provider knows nothing."""
    from localstack.aws.api.dynamodbstreams import DynamodbstreamsApi
    from localstack.services.moto import MotoFallbackDispatcher

    return Service.for_provider(DynamodbstreamsApi(), dispatch_table_factory=MotoFallbackDispatcher)


if __name__ == "__main__":
    from localstack.runtime.main import main
    from localstack.services.s3 import provider as s3
    from twisted.internet import endpoints

    os.environ["HEADRACE_LOCALSTACK_PID"] = str(os.getpid())
    # The gateway would listen on every interface, whatever GATEWAY_LISTEN says.
    endpoints.TCP4ServerEndpoint = partial(endpoints.TCP4ServerEndpoint, interface="127.0.0.1")
    # Its own folder is one for all users of the machine, and only the first could write to it.
    s3.DEFAULT_S3_TMP_DIR = os.path.join(os.environ["FILESYSTEM_ROOT"], "s3")
    main()
