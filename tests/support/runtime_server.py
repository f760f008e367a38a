"""Runs each request of a folder on a real runtime, in a child that may die. It imports nothing of circleval's."""

import os
import pickle
import resource
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np

SECONDS, MEMORY = 300, 4 << 30


def litert(resolver):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def run(path, row):
        lite = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=OpResolverType[resolver])
        for detail, array in zip(lite.get_input_details(), row):
            if tuple(detail["shape"]) != array.shape:
                lite.resize_tensor_input(detail["index"], array.shape)
        lite.allocate_tensors()
        for detail, array in zip(lite.get_input_details(), row):
            lite.set_tensor(detail["index"], array)
        lite.invoke()
        return [
            np.empty(detail["shape"], detail["dtype"]) if 0 in detail["shape"] else lite.get_tensor(detail["index"])
            for detail in lite.get_output_details()
        ]

    return run


def tflite_micro():
    from circle_schema.v0_10.circle.Model import Model
    from tflite_micro import runtime

    def run(path, row):
        micro = runtime.Interpreter.from_file(str(path), arena_size=1 << 28)
        for at, array in enumerate(row):
            micro.set_input(array, at)
        micro.invoke()
        outputs = Model.GetRootAs(path.read_bytes()).Subgraphs(0).OutputsLength()
        return [np.array(micro.get_output(at)) for at in range(outputs)]

    return run


def onert():
    from onert.native.libnnfw_api_pybind import infer, prepare_config

    def run(path, row):
        session = infer.nnfw_session(str(path), "cpu")
        session.set_prepare_config(prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
        session.prepare()
        for at, array in enumerate(row):
            session.set_input(at, array)
        session.run()
        return [np.array(session.get_output(at)) for at in range(session.output_size())]

    return run


RUNTIMES = {
    "litert": partial(litert, "AUTO"),
    "litert-reference": partial(litert, "BUILTIN_REF"),
    "tflite-micro": tflite_micro,
    "onert": onert,
}


def answer(run, path, inputs):
    """Each row gets a fresh interpreter."""
    rows = [[np.array(column[at]) for column in inputs] for at in range(len(inputs[0]) if inputs else 1)]
    return [list(output) for output in zip(*(run(path, row) for row in rows))]


def serve(runtime, folder):
    run, model, log = RUNTIMES[runtime](), folder / "model.circle", folder / "log"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for at, (content, inputs) in enumerate(pickle.loads((folder / "requests").read_bytes())):
        model.write_bytes(content)
        if not os.fork():
            signal.alarm(SECONDS)
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
            for stream in (1, 2):
                os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND), stream)
            try:
                (folder / str(at)).write_bytes(pickle.dumps(answer(run, model, inputs)))
            except Exception as error:
                print(error, flush=True)
                os._exit(1)
            os._exit(0)
        if status := os.wait()[1]:
            words = log.read_text(errors="replace")[-500:]
            (folder / str(at)).write_bytes(pickle.dumps(f"status {status}: {words}"))


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
