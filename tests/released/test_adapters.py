"""The released adapters and stores, unchanged, on today's core.

The released conformance suite judges them, since today's may ask for abilities that came later.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from .history import ROOT, run_python, sources

# Memory runs on the virtual clock, so it takes every case. The others take a few on each host.
CASES = [
    "test_memory_conformance",
    "a_worker_handles_what_it_writes",
    "a_failed_batch_is_handled_again",
    "a_handled_event_hands_nothing_back",
    "a_failed_event_never_looks_handled",
    "a_failure_hands_back_what_order_demands",
    "a_poison_record_takes_only_its_key_with_it",
]

EXAMPLE = "examples/custom_adapter"

# The cases mostly wait for servers, so these groups run side by side.
GROUPS = [
    [
        "packages/memory/tests/test_memory_conformance.py",
        "packages/adapter-sql/tests/test_sql_conformance.py",
        f"{EXAMPLE}/test_folder_queue.py",
    ],
    [
        "packages/adapter-sqs/tests/test_sqs_conformance.py",
        "packages/adapter-eventbridge/tests/test_eventbridge_conformance.py",
    ],
    [
        "packages/adapter-kinesis/tests/test_conformance.py",
        "packages/adapter-kafka/tests/test_conformance.py",
    ],
]

PLUGINS = [
    "headrace_conformance._plugin",
    "pytest_asyncio.plugin",
    "pytest_timeout",
    "tests.released.origins",
    "no:cacheprovider",
]


def test_released_adapters_work_on_todays_core(
    release, released_tree, localstack, postgres, tmp_path_factory
):
    core = sources(ROOT)["core"]
    path = [*(sources(released_tree) | {"core": core}).values(), released_tree / EXAMPLE]

    def run(tree, files, selection, scratch):
        report, origins = scratch / "report.xml", scratch / "origins.json"
        run_python(
            *("-m", "pytest", "-q", *files, "-k", selection, *(f"-p{each}" for each in PLUGINS)),
            *(f"--origins={origins}", f"--basetemp={scratch / 'run'}", f"--junitxml={report}"),
            *("--exitfirst", "--timeout=90"),  # so that it reports before this test times out
            path=path,
            cwd=tree,
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
            HEADRACE_TEST_AWS_ENDPOINT=localstack.endpoint,
            HEADRACE_TEST_POSTGRES=postgres,
        )
        for file in files:
            assert has_a_pass(report, file), f"no case of {file} ran"
        for module, file in json.loads(origins.read_text()).items():
            home = core if module.partition(".")[0] == "headrace" else released_tree
            assert Path(file).is_relative_to(home), f"{module} was imported from {file}"

    runs = [(released_tree, files, " or ".join(CASES)) for files in GROUPS]
    # No conformance case has core keep its idempotency keys in a store. These tests do.
    stored_data = ["tests/released/test_stored_data.py"]
    runs.append((ROOT, stored_data, f"{release} and skips_a_completed_key"))
    with ThreadPoolExecutor(len(runs)) as pool:
        started = [pool.submit(run, *each, tmp_path_factory.mktemp("adapters")) for each in runs]
    for each in started:
        each.result()


def has_a_pass(report, file):
    module = file.removesuffix(".py").replace("/", ".")
    return any(
        case.get("classname").startswith(module) and case.find("skipped") is None
        for case in ElementTree.parse(report).iter("testcase")
    )
