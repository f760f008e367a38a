"""Refuses a model that cannot run, and names everything that is missing in one message."""

from collections import Counter

from interpreter.errors import ModelError, UnsupportedError
from interpreter.ir.graph import Graph, reachable_graphs
from interpreter.ops.contract.binding import unsupported_part
from interpreter.trace.calls import Trace
from interpreter.trace.tracer import CONTROL_FLOW


def unsupported_parts(graph: Graph, trace: Trace) -> list[str]:
    """Missing operators and types anywhere in `graph`, and the options that its rules turned down."""
    nodes = [node for reached in reachable_graphs([graph]) for node in reached if node.op not in CONTROL_FLOW]
    counts = Counter(filter(None, map(unsupported_part, nodes)))
    declined = [str(problem) for problem in trace.problems if isinstance(problem, UnsupportedError)]
    return [
        *(part if count == 1 else f"{part} ({count} nodes)" for part, count in counts.items()),
        *(reason for reason in declined if not any(reason.endswith(f"no kernel for {part}") for part in counts)),
    ]


def refusal(parts: list[str]) -> ModelError:
    custom = any(part.startswith("custom ") for part in parts)
    remedy = "add custom operators with register_kernel (--plugin)" if custom else "export the model without them"
    return UnsupportedError(
        f"the model needs kernels that circleval lacks: {'; '.join(parts)}. To run it, {remedy}; "
        "or, if LiteRT has them, give a job --runtime litert"
    )
