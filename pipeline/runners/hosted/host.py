"""The program in which LiteRT, TFLite Micro or onert runs, and the only module that imports them.

It is started by its path and imports nothing of ours, so that it is up in a moment.
"""

import ctypes
import functools
import os
import re
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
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
    """Facts about a file that the runtimes cannot tell by themselves."""

    suffix: str
    entry: Entry | None
    """None for subgraph 0."""
    shapes: Shapes | None
    """The inputs' shapes, if they are fixed."""
    outputs: int
    has_state: bool
    arena_bytes: int
    """More than TFLite Micro needs."""


class Session(Protocol):
    def fit(self, shapes: Shapes) -> None:
        """All that is done once for inputs of these shapes, and so is not timed."""

    def feed(self, row: Row) -> None: ...

    def invoke(self) -> None: ...

    def fetch(self) -> Row: ...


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

    def feed(self, row: Row) -> None:
        self._row = row
        for index, value in zip(() if self._runner else self._inputs, row):
            self._lite.set_tensor(index, value)

    def invoke(self) -> None:
        if self._entry and self._runner:
            self._results = self._runner(**dict(zip(self._entry[1], self._row)))
        else:
            self._lite.invoke()

    def fetch(self) -> Row:
        if self._entry:
            return [self._results[name] for name in self._entry[2]]
        return list(map(self._output, self._outputs))

    def delegated(self) -> list[int] | None:
        """The operators of subgraph 0 that XNNPACK has taken: those between its partitions' inputs and outputs."""
        if self._entry:
            return None
        nodes = self._lite._get_ops_details()
        partitions = [node for node in nodes if node["op_name"] == "DELEGATE"]
        producers = {int(at): node for node in nodes if node["op_name"] != "DELEGATE" for at in node["outputs"]}
        taken = set[int]()

        def take_makers_of(wanted: list[int], given: set[int]) -> None:
            while wanted:
                if (tensor := wanted.pop()) not in given and (node := producers.get(tensor)):
                    wanted += [] if node["index"] in taken else map(int, node["inputs"])
                    taken.add(node["index"])

        for partition in partitions:
            take_makers_of(list(map(int, partition["outputs"])), set(map(int, partition["inputs"])))
        # What is only written to a variable leads to no output. XNNPACK takes all uses of a variable or none.
        if any(node["op_name"] == "READ_VARIABLE" and node["index"] in taken for node in nodes):
            written = [int(at) for node in nodes if node["op_name"] == "ASSIGN_VARIABLE" for at in node["inputs"]]
            take_makers_of(written, {int(at) for partition in partitions for at in partition["inputs"]})
        return sorted(taken)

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

    def feed(self, row: Row) -> None:
        for index, value in enumerate(row):
            self._micro.set_input(value, index)

    def invoke(self) -> None:
        self._micro.invoke()

    def fetch(self) -> Row:
        return [np.array(self._micro.get_output(index)) for index in self._outputs]

    def arena_bytes(self) -> int:
        """The wheel can only print this."""
        log = sys.stderr.fileno()
        last_words(log)
        self._micro.print_allocations()
        return int(re.findall(rb"Arena allocation total (\d+) bytes", os.pread(log, _LOG_BYTES, 0))[0])


class Onert:
    """Through the native session, since the wheel's `infer` fails on integer inputs."""

    def __init__(self, path: str, suffix: str) -> None:
        self._path = path
        self._suffix = suffix
        self._unprepared = self._load()

    def _load(self) -> Any:
        from onert.native.libnnfw_api_pybind import infer

        with tempfile.TemporaryDirectory() as folder:
            os.symlink(self._path, named := f"{folder}/model{self._suffix}")  # the suffix picks the loader
            return infer.nnfw_session(named, "cpu")

    def fit(self, shapes: Shapes) -> None:
        from onert.native.libnnfw_api_pybind import prepare_config

        self._session = self._unprepared or self._load()
        self._unprepared = None
        for index, shape in enumerate(shapes):
            info = self._session.input_tensorinfo(index)
            if tuple(info.dims[: info.rank]) != shape:
                info.dims = list(shape)
                self._session.set_input_tensorinfo(index, info)
        self._session.set_prepare_config(prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
        self._session.prepare()

    def feed(self, row: Row) -> None:
        for index, value in enumerate(row):
            self._session.set_input(index, value)

    def invoke(self) -> None:
        self._session.run()

    def fetch(self) -> Row:
        return [np.array(self._session.get_output(index)) for index in range(self._session.output_size())]


def _session_for(runtime: str, path: str, model: ModelFacts) -> Session:
    if runtime == "tflite-micro":
        return TfliteMicro(path, model.arena_bytes, model.outputs)
    if runtime == "onert":
        return Onert(path, model.suffix)
    return LiteRT(path, "AUTO" if runtime == "litert" else "BUILTIN_REF", model.entry)


class Host:
    """Serves the parent's requests, each of which is a method.

    A string in place of an answer, or of a row's outputs, is an error message.
    """

    def __init__(self) -> None:
        self._timed: dict[int, tuple[Session, Row]] = {}

    def load(self, key: int, runtime: str, path: str, facts: dict[str, Any], row: Row) -> dict[str, Any] | str:
        """Gets a model ready for `clock`, and runs the row once. Returns what the runtime tells of the model."""
        self._runtime = runtime
        try:
            session = _session_for(runtime, path, ModelFacts(**facts))
            session.fit(_shapes_of(row))
            session.feed(row)
            session.invoke()
        except Exception as error:
            return _reason(error)
        self._timed[key] = session, row
        if isinstance(session, TfliteMicro):
            return {"arena_bytes": session.arena_bytes()}
        return {"delegated": session.delegated()} if isinstance(session, LiteRT) and runtime == "litert" else {}

    def clock(self, key: int, seconds: float) -> float | str:
        """The median time of an invocation, of as many as fit into `seconds` and at least one."""
        session, row = self._timed[key]
        times: list[float] = []
        end = time.perf_counter() + seconds
        try:
            with _on_one_core() if self._runtime == "onert" else nullcontext():
                while not times or time.perf_counter() < end:
                    session.feed(row)
                    since = time.perf_counter()
                    session.invoke()
                    times.append(time.perf_counter() - since)
        except Exception as error:
            return _reason(error)
        return statistics.median(times)

    def unload(self, key: int) -> None:
        del self._timed[key]

    def open(self, runtime: str, path: str, facts: dict[str, Any]) -> str | None:
        """`facts` are the fields of a `ModelFacts`."""
        model = ModelFacts(**facts)
        self._runtime = runtime
        self._start = functools.partial(_session_for, runtime, path, model)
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
        """Returns each row's outputs by its position, and the seconds that they took.

        A later step of a stream `keeps_state`.
        """
        outcomes = dict[int, Row | str]()
        self._seconds = 0.0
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
            self._session.feed(row)
            self._session.invoke()
            outputs = self._session.fetch()
            self._seconds += time.perf_counter() - since
        except Exception as error:
            self._session = None
            reason = _reason(error)
            # What earlier rows left may be to blame.
            return reason if is_fresh or keeps_state else self._outcome(row, keeps_state)
        return outputs


def _shapes_of(row: Row) -> Shapes:
    return [value.shape for value in row]


@contextmanager
def _on_one_core() -> Iterator[None]:
    """onert's float convolutions start a thread for each core of the machine, and no setting stops that."""
    allowed = os.sched_getaffinity(0)
    current = ctypes.CDLL(None).sched_getcpu()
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
