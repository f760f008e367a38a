"""Rewrites one graph node by node, and inserts conversions between neighbours of different precisions."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from interpreter.ir import DType, Graph, Node, Quantization, Value
from interpreter.ir.clone import clone_value
from interpreter.ir.types import Array
from interpreter.ir.versions import least_version
from interpreter.ops.contract.registry import Trait, bias_of, find_operator, has_trait, is_pure
from pipeline.layers.pairing import AMPLIFIED
from pipeline.quantization.float_model import unused_name
from pipeline.quantization.layers import activations_at, is_real, learned_constants, takes_channels
from pipeline.quantization.precisions import FLOAT, FP16, Precision
from pipeline.quantization.rewriting import ranges
from pipeline.quantization.rewriting.constants import Constants
from pipeline.quantization.rewriting.eligibility import KEEPS_SCALE, real_operands
from pipeline.quantization.rewriting.wide_tensors import is_decisive, result_range
from pipeline.quantization.weights.rounding import Rounded

_F32 = DType.FLOAT32
_LEAST_NARROWED = 256
"""The elements of a constant that are worth a DEQUANTIZE."""


class GraphRewriter:
    """Builds the quantized copy of one graph.

    `precisions` has the nodes that get a quantized kernel. The other nodes compute in float, though their weights may
    be `stored` in a narrower type.
    """

    def __init__(
        self,
        source: Graph,
        graphs: Mapping[Graph, Graph],
        precisions: Mapping[Node, Precision],
        stored: Mapping[Node, Precision],
        constants: Constants,
    ) -> None:
        self._source = source
        self._target = graphs[source]
        self._graphs = graphs
        self._precisions = precisions
        self._stored = stored
        self._constants = constants
        self._spreads = constants.calibration.spreads
        self._forms: dict[Value, list[Value]] = {}
        """What stands for each of the source's values: first as it is made, then as it was converted."""
        self._widened: dict[tuple[Value, DType], Value] = {}
        self._names = {value.name for value in source.values()}
        self._joins = self._joined_results()
        self.origins: dict[Node, Node] = {}
        """For each new node but the conversions, that of the source."""

    def rewrite(self, io_type: DType | None, wide: Collection[Value]) -> None:
        """Rewrites the graph.

        `io_type` is the integer type for float inputs and outputs, where no neighbouring layer decides it. Outputs that
        are among the `wide` tensors get 16 bits instead.
        """
        for value in self._source.inputs:
            dtype = next(
                (activations for node, _ in value.uses if (activations := self._activations(node)).is_integer), io_type
            )
            is_coded = io_type and self._has_range(value)
            self._forms[value] = [self._coded(value, dtype) if is_coded and dtype else clone_value(value)]
        self._target.inputs = [self._forms[value][0] for value in self._source.inputs]
        for node in self._source:
            self._add(node)
        for value in self._source.outputs:
            made = self._made(value)
            if not is_real(value) or (io_type and made.type.is_quantized):
                result = made
            elif io_type and self._has_range(value):
                result = self._as(value, DType.INT16 if value in wide else io_type)
            else:
                result = self._as(value, _F32)
                if result is not made and result.use_count and result.producer:
                    # onert leaves an output unwritten if it comes from a DEQUANTIZE and another node reads it too.
                    result = Value(unused_name(f"{value.name}/output", self._names), result.type)
                    self._convert(made, result)
            if result is not made and made not in self._target.inputs and result.name != value.name:
                made.name, result.name = unused_name(f"{value.name}/{made.type.dtype}", self._names), value.name
            self._target.outputs.append(result)

    def _activations(self, node: Node) -> DType:
        return self._precisions.get(node, FLOAT).activations

    def _has_range(self, value: Value) -> bool:
        return value in self._spreads and bool(np.isfinite([self._spreads[value].low, self._spreads[value].high]).all())

    def _joined_results(self) -> dict[Value, Value]:
        """Maps each tensor that is only read by a concatenation to that concatenation's result.

        If the tensor is computed at the result's scale, it needs no conversion.
        """
        joins: dict[Value, Value] = {}
        for node in reversed(list(self._source)):
            if self._activations(node).is_integer and has_trait(node, KEEPS_SCALE) and is_real(node.outputs[0]):
                result = node.outputs[0]
                operands = real_operands(node)
                moves_on = result in joins and len(node.outputs) == 1 and has_trait(node, Trait.MOVES)
                for value in operands if len(operands) > 1 or moves_on else ():
                    if value.use_count == 1 and value not in self._source.outputs:
                        joins[value] = joins.get(result, result)
        return joins

    def _range(self, value: Value, dtype: DType) -> Quantization:
        if value.is_constant:
            data = np.asarray(value.data)
            is_matrix = any(has_trait(node, Trait.PRODUCT) for node, _ in value.uses)
            return ranges.covering(float(data.min(initial=0)), float(data.max(initial=0)), dtype, symmetric=is_matrix)
        value = self._joins.get(value, value)
        return ranges.calibrated(self._spreads[value], dtype, may_clip=not is_decisive(value, self._source))

    def _coded(self, value: Value, dtype: DType, scales: Quantization | None = None) -> Value:
        return Value(value.name, replace(value.type, dtype=dtype, quantization=scales or self._range(value, dtype)))

    def _made(self, value: Value) -> Value:
        return self._forms.setdefault(value, [clone_value(value)])[0]

    def _as(self, value: Value, dtype: DType, scales: Quantization | None = None) -> Value:
        """The float `value` in that type, and in those `scales` if it must."""
        made = self._made(value)
        forms = self._forms[value]
        for form in forms:
            if form.type.dtype is dtype and (scales is None or form.type.quantization == scales):
                return form
        form = clone_value(value) if dtype is _F32 else self._coded(value, dtype, scales)
        if value.is_constant and form.type.quantization:
            form.data = form.type.quantization.quantize(np.asarray(value.data), len(value.type.shape), dtype)
        else:
            form.name = unused_name(f"{value.name}/{dtype}", self._names)
            is_rescaled_uint8 = made.type.dtype is dtype is DType.UINT8  # for which onert has no kernel
            self._convert(self._as(value, _F32) if is_rescaled_uint8 else made, form)
        forms.append(form)
        return form

    def _convert(self, source: Value, result: Value) -> None:
        node = Node("QUANTIZE" if result.type.is_quantized else "DEQUANTIZE", [source], [result])
        self._target.insert(node).version = least_version(node)

    def _add(self, node: Node) -> None:
        precision = self._precisions.get(node)
        options = dict(node.options)
        if precision is None:
            inputs, outputs = self._in_float(node)
        elif takes_channels(node) and not (precision.is_integer and has_trait(node, Trait.LOOKS_UP)):
            inputs, outputs = (self._weighted if precision.is_integer else self._weights_only)(node, precision)
            if "asymmetric_quantize_inputs" in options:
                options["asymmetric_quantize_inputs"] = not precision.is_integer
        else:
            is_table = has_trait(node, Trait.LOOKS_UP) and learned_constants(node)
            inputs, outputs = self._on_codes(node, precision.weights if is_table else precision.activations)
            if "pot_scale_int16" in options:
                options["pot_scale_int16"] = False
        self._forms |= {value: [made] for value, made in zip(node.outputs, outputs)}
        options = {name: self._mapped(option) for name, option in options.items()}
        inner = map(clone_value, node.intermediates)
        new = Node(node.op, inputs, outputs, options, origins=node.origins, intermediates=inner)
        new.version = max(node.version, least_version(new))
        self.origins[self._target.insert(new)] = node

    def _mapped(self, option: Any) -> Any:
        if isinstance(option, tuple):
            return tuple(map(self._mapped, option))
        return self._graphs[option] if isinstance(option, Graph) else option

    def _in_float(self, node: Node) -> tuple[list[Value | None], list[Value]]:
        precision = self._stored[node]
        entry = find_operator(node)
        reads_shape = entry and entry.shape_only and not is_real(node.outputs[0])
        narrowed = learned_constants(node)
        if precision is FP16 and is_pure(node) and not takes_channels(node):
            narrowed = [value for value in real_operands(node) if value.is_constant]

        def operand(value: Value) -> Value:
            if reads_shape or not is_real(value):
                return self._made(value)
            is_worth_it = precision is not FLOAT and value in narrowed and value.type.size >= _LEAST_NARROWED
            return self._narrowed(node, value, dtype) if is_worth_it else self._as(value, _F32)

        dtype = precision.weights if precision.weights.numpy.itemsize == 2 else DType.INT8
        inputs = [value and operand(value) for value in node.inputs]
        if takes_channels(node) and (weights := inputs[1]) and weights.producer:
            self._correct_bias(node, inputs, self._constants.weights(node, dtype, unpacked=True))
        return inputs, list(map(clone_value, node.outputs))

    def _narrowed(self, node: Node, value: Value, dtype: DType) -> Value:
        """The node's constant, stored in `dtype` behind a DEQUANTIZE."""
        if (value, dtype) not in self._widened:
            if (narrow := self._constants.stored_narrowly(value, dtype)) is None:
                return self._as(value, _F32)
            if takes_channels(node):
                narrow = self._constants.weights(node, dtype, unpacked=True)
            self._widened[value, dtype] = Value(unused_name(f"{value.name}/{_F32}", self._names), value.type)
            self._convert(_constant(value, narrow, dtype), self._widened[value, dtype])
        return self._widened[value, dtype]

    def _weights_only(self, node: Node, precision: Precision) -> tuple[list[Value | None], list[Value]]:
        weights = self._constants.weights(node, precision.weights, may_use_blocks=not self._stored[node].is_integer)
        inputs = [value and (self._as(value, _F32) if is_real(value) else self._made(value)) for value in node.inputs]
        inputs[1] = _constant(learned_constants(node)[0], weights, precision.weights)
        self._correct_bias(node, inputs, weights)
        return inputs, list(map(clone_value, node.outputs))

    def _correct_bias(self, node: Node, inputs: list[Value | None], weights: Rounded) -> None:
        if (bias := bias_of(node)) and (corrected := self._constants.bias(node, weights)) is not None:
            inputs[node.inputs.index(bias)] = Value.constant(bias.name, corrected)

    def _weighted(self, node: Node, precision: Precision) -> tuple[list[Value | None], list[Value]]:
        inputs = [value and self._made(value) for value in node.inputs]
        at = activations_at(node)
        real = node.inputs[at]
        assert real
        x = self._as(real, precision.activations)
        result = self._coded(node.outputs[0], precision.activations)
        gains = self._gains(real, x), self._gains(node.outputs[0], result)
        if (gains[1] != 1).any():
            result.name += AMPLIFIED
        weights, bias = self._constants.for_codes(node, precision.weights, x, result, gains)
        inputs[at], inputs[1] = x, _constant(learned_constants(node)[0], weights, precision.weights)
        if bias:
            inputs[node.inputs.index(bias_of(node))] = bias
        return inputs, [result]

    def _gains(self, value: Value, coded: Value) -> Array:
        """Weak channels of an 8-bit tensor are amplified, so that they use as many of its codes as the strong ones."""
        peaks = self._constants.calibration.peaks.get(value)
        dtype = coded.type.dtype
        scales = coded.type.quantization
        if not (peaks and scales and value.producer) or dtype is DType.INT16:
            return np.ones(1)
        are_alike = self._activations(value.producer) is self._activations(value.uses[0].node)
        return ranges.channel_gains(peaks, scales, dtype) if are_alike else np.ones(1)

    def _shared_scales(self, node: Node, operands: list[Value], dtype: DType) -> Quantization | None:
        """The operands' own, if they agree; else the result's."""
        if len(operands) == 1:
            return self._as(operands[0], dtype).type.quantization
        first, *others = (self._made(value).type for value in operands)
        agree = all((kind.dtype, kind.quantization) == (dtype, first.quantization) for kind in (first, *others))
        return first.quantization if agree else self._range(node.outputs[0], dtype)

    def _on_codes(self, node: Node, dtype: DType) -> tuple[list[Value | None], list[Value]]:
        operands = real_operands(node)
        shared = None
        result_codes = None
        if has_trait(node, KEEPS_SCALE):
            result_codes = shared = self._shared_scales(node, operands, dtype)
        elif bounds := result_range(node):
            result_codes = ranges.fixed(*bounds, dtype)
        inputs = [
            value and (self._as(value, dtype, shared) if is_real(value) else self._made(value)) for value in node.inputs
        ]
        return inputs, [
            self._coded(value, dtype, result_codes) if is_real(value) else clone_value(value) for value in node.outputs
        ]


def _constant(like: Value, narrow: Rounded, dtype: DType) -> Value:
    return Value.constant(like.name, narrow.codes, dtype, narrow.quantization)
