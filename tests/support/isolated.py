"""LiteRT in a process of its own, for models on which it may abort or write past its buffers."""

import io
import pickle
import subprocess
import sys

from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module

_SERVER = """
import os, pickle, resource, sys
from ai_edge_litert.interpreter import Interpreter, OpResolverType

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for content, sample in pickle.load(sys.stdin.buffer):
    if not os.fork():
        lite = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        lite.allocate_tensors()
        for detail, array in zip(lite.get_input_details(), sample):
            lite.set_tensor(detail["index"], array)
        lite.invoke()
        os.write(1, pickle.dumps([lite.get_tensor(detail["index"]) for detail in lite.get_output_details()]))
        os._exit(0)
    if os.wait()[1]:
        os.write(1, pickle.dumps(None))
"""


def litert_or_none(cases):
    """For each module and one sample of its inputs: the outputs, or None if LiteRT refuses it or dies."""
    request = pickle.dumps([(write_module(module, TFLITE), sample) for module, sample in cases])
    answers = io.BytesIO(
        subprocess.run([sys.executable, "-c", _SERVER], input=request, capture_output=True, check=True).stdout
    )
    return [pickle.load(answers) for _ in cases]
