"""A worker process of --jobs."""

from graph_validate.devices.serving import serve
from graph_validate.suite.executors import run_job


def main() -> None:
    serve(lambda job: [run_job(job)])
