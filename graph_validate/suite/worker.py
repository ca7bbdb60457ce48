"""A worker process of --jobs."""

from graph_validate.suite.executors import run_job
from graph_validate.targets.serving import serve


def main() -> None:
    serve(run_job)
