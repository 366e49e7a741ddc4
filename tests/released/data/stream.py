"""The Kinesis stream that the recorded checkpoints point into.

Leases are kept under a stream's creation time, and checkpoints are its sequence numbers. No server
makes a stream with the same of either, so the stream is recorded too, and served from that.
"""

import json
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def dump_stream(kinesis, name):
    def records_of(shard):
        start = {"ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON"}
        iterator = kinesis.get_shard_iterator(StreamName=name, **start)["ShardIterator"]
        return kinesis.get_records(ShardIterator=iterator)["Records"]

    def as_on_the_wire(value):
        return b64encode(value).decode() if isinstance(value, bytes) else value.timestamp()

    shards = kinesis.list_shards(StreamName=name)["Shards"]
    stream = {
        "summary": kinesis.describe_stream_summary(StreamName=name)["StreamDescriptionSummary"],
        "shards": shards,
        "records": {shard["ShardId"]: records_of(shard) for shard in shards},
    }
    return json.dumps(stream, indent=2, default=as_on_the_wire) + "\n"


class _Stream:
    def __init__(self, text):
        stream = json.loads(text)
        self._summary, self._records = stream["summary"], stream["records"]
        self._shards = {shard["ShardId"]: shard for shard in stream["shards"]}

    def answer(self, operation, request):
        match operation:
            case "DescribeStreamSummary":
                return {"StreamDescriptionSummary": self._summary}
            case "ListShards":
                return {"Shards": list(self._shards.values())}
            case "GetShardIterator":
                shard = request["ShardId"]
                passed = sum(_is_before(record, request) for record in self._records[shard])
                return {"ShardIterator": f"{shard}/{passed}"}
            case "GetRecords":
                shard, passed = request["ShardIterator"].split("/")
                return self._page(shard, int(passed), request.get("Limit", 10_000))
        raise NotImplementedError(operation)

    def _page(self, shard, passed, limit):
        records = self._records[shard][passed : passed + limit]
        page = {"Records": records, "MillisBehindLatest": 0}
        if records or "EndingSequenceNumber" not in self._shards[shard]["SequenceNumberRange"]:
            page["NextShardIterator"] = f"{shard}/{passed + len(records)}"
        return page


def _is_before(record, start):
    match start["ShardIteratorType"]:
        case "TRIM_HORIZON":
            return False
        case "LATEST":
            return True
        case "AT_TIMESTAMP":
            return record["ApproximateArrivalTimestamp"] < start["Timestamp"]
        case "AT_SEQUENCE_NUMBER":
            return int(record["SequenceNumber"]) < int(start["StartingSequenceNumber"])
        case "AFTER_SEQUENCE_NUMBER":
            return int(record["SequenceNumber"]) <= int(start["StartingSequenceNumber"])


@contextmanager
def serving_stream(text):
    """Serve a dump on loopback. Gives the endpoint."""
    stream = _Stream(text)

    class Call(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            operation = self.headers["X-Amz-Target"].rpartition(".")[2]
            body = json.dumps(stream.answer(operation, request)).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Call) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
