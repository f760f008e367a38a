"""The program in which LiteRT, TFLite Micro or onert runs, and the only module that imports them.

It is started by its path and imports nothing of ours, so that it is up in a moment.
"""

import ctypes
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

Row: TypeAlias = Sequence[np.ndarray[Any, Any]]
"""A value for each input or output, in the graph's order."""
Shapes: TypeAlias = list[tuple[int, ...]]
Entry: TypeAlias = tuple[str, list[str], list[str]]
"""A signature's key, and its names for the inputs and the outputs."""

_LOG_BYTES = 2000
_CHATTER = ("INFO:", "WARNING:", "VERBOSE:")
_LACKING_KERNEL = re.compile(r"unsupported [a-z ]*type|unresolved custom op|Flex delegate", re.IGNORECASE)
"""Some show only when a row is run, and every other row would fail too."""


class ModelFacts(NamedTuple):
    """What the runtimes cannot tell of a file by themselves."""

    suffix: str
    entry: Entry | None
    """None for subgraph 0."""
    shapes: Shapes | None
    """Those of the inputs, if they are fixed."""
    outputs: int
    has_state: bool
    arena_bytes: int
    """More than TFLite Micro needs."""


class Session(Protocol):
    def fit(self, shapes: Shapes) -> None:
        """All that is done once for inputs of these shapes, and so is not timed."""

    def run(self, row: Row) -> Row: ...


class LiteRT:
    def __init__(self, path: str, resolver: str, entry: Entry | None) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        self._lite = Interpreter(path, num_threads=1, experimental_op_resolver_type=OpResolverType[resolver])
        self._entry = entry
        self._runner = self._lite.get_signature_runner(entry[0]) if entry else None
        self._inputs = [detail["index"] for detail in self._lite.get_input_details()]
        self._outputs = [detail["index"] for detail in self._lite.get_output_details()]

    def fit(self, shapes: Shapes) -> None:
        if not self._runner:  # which does this by itself
            for detail, shape in zip(self._lite.get_input_details(), shapes):
                if tuple(detail["shape"]) != shape:
                    self._lite.resize_tensor_input(detail["index"], shape)
            self._lite.allocate_tensors()

    def run(self, row: Row) -> Row:
        if self._entry and self._runner:
            results = self._runner(**dict(zip(self._entry[1], row)))
            return [results[name] for name in self._entry[2]]
        for index, value in zip(self._inputs, row):
            self._lite.set_tensor(index, value)
        self._lite.invoke()
        return list(map(self._output, self._outputs))

    def _output(self, index: int) -> Any:
        try:
            return self._lite.get_tensor(index)
        except ValueError:  # LiteRT hands out no tensor without elements
            detail = self._lite.get_output_details()[self._outputs.index(index)]
            if 0 not in detail["shape"]:
                raise
            return np.empty(detail["shape"], detail["dtype"])


class TfliteMicro:
    def __init__(self, path: str, arena_bytes: int, outputs: int) -> None:
        from tflite_micro import runtime

        self._micro = runtime.Interpreter.from_file(path, arena_size=arena_bytes)
        self._outputs = range(outputs)

    def fit(self, shapes: Shapes) -> None:
        for index, shape in enumerate(shapes):
            if (stored := tuple(self._micro.get_input_details(index)["shape"].tolist())) != shape:
                raise ValueError(f"TFLite Micro runs input {index} only with its stored shape {stored}, not {shape}")

    def run(self, row: Row) -> Row:
        for index, value in enumerate(row):
            self._micro.set_input(value, index)
        self._micro.invoke()
        return [np.array(self._micro.get_output(index)) for index in self._outputs]


class Onert:
    """Through the native session, since the wheel's `infer` fails on integer inputs."""

    def __init__(self, path: str, suffix: str) -> None:
        self._path, self._suffix = path, suffix
        self._unprepared = self._load()

    def _load(self) -> Any:
        from onert.native.libnnfw_api_pybind import infer

        with tempfile.TemporaryDirectory() as folder:
            os.symlink(self._path, named := f"{folder}/model{self._suffix}")  # the suffix picks the loader
            return infer.nnfw_session(named, "cpu")

    def fit(self, shapes: Shapes) -> None:
        from onert.native.libnnfw_api_pybind import prepare_config

        self._session, self._unprepared = self._unprepared or self._load(), None
        for index, shape in enumerate(shapes):
            info = self._session.input_tensorinfo(index)
            if tuple(info.dims[: info.rank]) != shape:
                info.dims = list(shape)
                self._session.set_input_tensorinfo(index, info)
        self._session.set_prepare_config(prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
        self._session.prepare()

    def run(self, row: Row) -> Row:
        for index, value in enumerate(row):
            self._session.set_input(index, value)
        self._session.run()
        return [np.array(self._session.get_output(index)) for index in range(self._session.output_size())]


class Host:
    """Its methods are the requests. A string, in place of an answer or of a row's outputs, says why there is none."""

    def open(self, runtime: str, path: str, facts: dict[str, Any]) -> str | None:
        """`facts` are the fields of a `ModelFacts`."""
        model = ModelFacts(**facts)
        starts: dict[str, Callable[[], Session]] = {
            "litert": lambda: LiteRT(path, "AUTO", model.entry),
            "litert-reference": lambda: LiteRT(path, "BUILTIN_REF", model.entry),
            "tflite-micro": lambda: TfliteMicro(path, model.arena_bytes, model.outputs),
            "onert": lambda: Onert(path, model.suffix),
        }
        self._runtime = runtime
        self._start = starts[runtime]
        self._has_state = model.has_state
        self._shapes = model.shapes
        try:
            self._session: Session | None = self._start()
            if model.shapes is not None:
                self._session.fit(model.shapes)
        except Exception as error:
            return _reason(error)
        return None

    def run(self, rows: Sequence[Row], keeps_state: bool) -> tuple[dict[int, Row | str], float] | str:
        """By position, each row's outputs; and the seconds that they took. A later step of a stream `keeps_state`."""
        outcomes, self._seconds = dict[int, Row | str](), 0.0
        with _on_one_core() if self._runtime == "onert" else nullcontext():
            for at in sorted(range(len(rows)), key=lambda at: _shapes_of(rows[at])):
                outcomes[at] = outcome = self._outcome(rows[at], keeps_state)
                if isinstance(outcome, str) and _LACKING_KERNEL.search(outcome):
                    return outcome
        return outcomes, self._seconds

    def _outcome(self, row: Row, keeps_state: bool) -> Row | str:
        if self._has_state and not keeps_state:
            self._session = None  # no call resets resource variables
        is_fresh = self._session is None
        try:
            self._session = self._session or self._start()
            if is_fresh or _shapes_of(row) != self._shapes:
                self._shapes = _shapes_of(row)
                self._session.fit(self._shapes)
            since = time.perf_counter()
            outputs = self._session.run(row)
            self._seconds += time.perf_counter() - since
        except Exception as error:
            self._session, reason = None, _reason(error)
            # What earlier rows left may be to blame.
            return reason if is_fresh or keeps_state else self._outcome(row, keeps_state)
        return outputs


def _shapes_of(row: Row) -> Shapes:
    return [value.shape for value in row]


@contextmanager
def _on_one_core() -> Iterator[None]:
    """onert's float convolutions start a thread for each core of the machine, and no setting stops that."""
    allowed, current = os.sched_getaffinity(0), ctypes.CDLL(None).sched_getcpu()
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {current})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def last_words(log: int) -> list[str]:
    """Takes the complaints out of the file that the runtime prints to."""
    text = os.pread(log, _LOG_BYTES, max(0, os.fstat(log).st_size - _LOG_BYTES)).decode(errors="replace")
    os.ftruncate(log, os.lseek(log, 0, os.SEEK_SET))
    return [line.strip() for line in text.splitlines() if line.strip() and not line.startswith(_CHATTER)][-3:]


def _reason(error: Exception) -> str:
    """onert's exceptions have only a status, and it prints the cause."""
    return "; ".join(dict.fromkeys([*last_words(sys.stderr.fileno()), " ".join(str(error).split())]))


def _end_with(parent: int) -> None:
    """A model that never ends would otherwise outlive a worker that was given up."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve(channel: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the job to handle
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    host = Host()
    with Connection(channel) as connection, suppress(EOFError):
        while True:
            method, *arguments = connection.recv()
            connection.send(getattr(host, method)(*arguments))


if __name__ == "__main__":
    serve(int(sys.argv[1]))
