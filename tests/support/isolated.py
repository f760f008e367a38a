"""The real runtimes in processes of their own, for models on which they may abort or write past their buffers."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from interpreter.formats.dialect import CIRCLE, TFLITE
from interpreter.formats.writer import write_module
from interpreter.ir import Module

SERVER = Path(__file__).with_name("runtime_server.py")


def in_runtime(runtime, cases, python=(sys.executable,)):
    """For each model and its inputs' rows: a list of rows for each output, or a string if the runtime gives none."""
    dialect = CIRCLE if runtime == "onert" else TFLITE
    requests = [
        (write_module(model, dialect) if isinstance(model, Module) else model, [list(column) for column in inputs])
        for model, inputs in cases
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "requests").write_bytes(pickle.dumps(requests))
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        subprocess.run([*python, SERVER, runtime, folder], check=True, env=environment)
        return [pickle.loads(Path(folder, str(at)).read_bytes()) for at in range(len(requests))]
