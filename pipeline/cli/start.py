"""The script that a cluster runs for a submitted job. It checks the node's Python before it imports anything else."""

import os
import sys

OLDEST_PYTHON = (3, 11)


def refuse(message: str) -> None:
    print("error: " + message, file=sys.stderr)
    sys.exit(2)


def main() -> None:
    if sys.version_info < OLDEST_PYTHON:
        refuse(f"the cluster has Python {sys.version.split()[0]}, and circleval needs 3.11 or later")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        import pipeline.driver.run  # noqa: F401 - brings out what the cluster lacks
        from pipeline.cli.cluster import run_submitted
    except ImportError as error:
        refuse(f"the cluster lacks a package ({error}); submit with --install pip, or install circleval on its nodes")
    run_submitted(sys.argv[1])


if __name__ == "__main__":
    main()
