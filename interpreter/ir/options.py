"""Every operator's options and their defaults.

Names are the schema's. Enumerations are held as their names, element types as `DType`, vectors as tuples, and a
`*_subgraph_index` as the `Graph` itself under `*_subgraph`.
"""

from collections.abc import Mapping
from typing import Any

from interpreter.ir.types import DType

_FUSED: dict[str, Any] = {"fused_activation_function": "NONE"}
_STRIDED = {"padding": "SAME", "stride_w": 0, "stride_h": 0, **_FUSED}
_DILATED = {**_STRIDED, "dilation_w_factor": 1, "dilation_h_factor": 1}
_POOL = {**_STRIDED, "filter_width": 0, "filter_height": 0}
_VOLUME = {**_DILATED, "stride_d": 0, "dilation_d_factor": 1}
_BIAS_TYPE = {"quantized_bias_type": DType.FLOAT32}
_HYBRID = {"asymmetric_quantize_inputs": False}
_LSTM = {**_FUSED, "cell_clip": 0.0, "proj_clip": 0.0, **_HYBRID}
_RESIZE = {"align_corners": False, "half_pixel_centers": False}
_REDUCERS = ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
_RANDOM = ("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "MULTINOMIAL")

DEFAULT_OPTIONS: Mapping[str, Mapping[str, Any]] = {
    "ADD": {**_FUSED, "pot_scale_int16": True},
    "ARG_MAX": {"output_type": DType.FLOAT32},
    "ARG_MIN": {"output_type": DType.FLOAT32},
    "AVERAGE_POOL_2D": _POOL,
    "BATCH_MATMUL": {"adj_x": False, "adj_y": False, **_HYBRID},
    "BCQ_FULLY_CONNECTED": {"weights_hidden_size": 0, **_FUSED},
    "BCQ_GATHER": {"input_hidden_size": 0, "axis": 0},
    "BIDIRECTIONAL_SEQUENCE_LSTM": {**_LSTM, "merge_outputs": False, "time_major": True},
    "BIDIRECTIONAL_SEQUENCE_RNN": {**_FUSED, **_HYBRID, "merge_outputs": False, "time_major": False},
    "BUCKETIZE": {"boundaries": None},
    "CACHED_MATMUL": {"cache": None},
    "CALL": {"subgraph": None},
    "CALL_ONCE": {"init_subgraph": None},
    "CAST": {"in_data_type": DType.FLOAT32, "out_data_type": DType.FLOAT32},
    "CONCATENATION": {"axis": 0, **_FUSED},
    "CONCAT_EMBEDDINGS": {"num_channels": 0, "num_columns_per_channel": None, "embedding_dim_per_channel": None},
    "CONV_2D": {**_DILATED, **_BIAS_TYPE},
    "CONV_3D": _VOLUME,
    "CONV_3D_TRANSPOSE": _VOLUME,
    "CUMSUM": {"exclusive": False, "reverse": False},
    "CUSTOM": {"code": "", "data": b""},
    "DEPTHWISE_CONV_2D": {**_DILATED, "depth_multiplier": 0},
    "DEPTH_TO_SPACE": {"block_size": 0},
    "DIV": _FUSED,
    "EMBEDDING_LOOKUP_SPARSE": {"combiner": "SUM"},
    "FAKE_QUANT": {"min": 0.0, "max": 0.0, "num_bits": 0, "narrow_range": False},
    "FULLY_CONNECTED": {
        **_FUSED,
        "weights_format": "DEFAULT",
        "keep_num_dims": False,
        **_HYBRID,
        **_BIAS_TYPE,
        "quant_spec": None,
    },
    "GATHER": {"axis": 0, "batch_dims": 0},
    "GELU": {"approximate": False},
    "GRU": {**_FUSED, "return_sequences": False, "time_major": False},
    "HASHTABLE": {"table_id": 0, "key_dtype": DType.FLOAT32, "value_dtype": DType.FLOAT32},
    "IF": {"then_subgraph": None, "else_subgraph": None},
    "INSTANCE_NORM": {"epsilon": 0.0, **_FUSED},
    "L2_NORMALIZATION": _FUSED,
    "L2_POOL_2D": _POOL,
    "LEAKY_RELU": {"alpha": 0.0},
    "LOCAL_RESPONSE_NORMALIZATION": {"radius": 0, "bias": 0.0, "alpha": 0.0, "beta": 0.0},
    "LSH_PROJECTION": {"type": "UNKNOWN"},
    "LSTM": {**_LSTM, "kernel_type": "FULL"},
    "MAX_POOL_2D": _POOL,
    "MIRROR_PAD": {"mode": "REFLECT"},
    "MUL": _FUSED,
    "ONE_HOT": {"axis": 0},
    "PACK": {"values_count": 0, "axis": 0},
    "REDUCE_WINDOW": {"reduce_function": "UNSUPPORTED"},
    "RESHAPE": {"new_shape": None},
    "RESIZE_BILINEAR": _RESIZE,
    "RESIZE_NEAREST_NEIGHBOR": _RESIZE,
    "REVERSE_SEQUENCE": {"seq_dim": 0, "batch_dim": 0},
    "RMS_NORM": {"epsilon": 0.0},
    "RNN": {**_FUSED, **_HYBRID},
    "ROPE": {"mode": "GPT_NEOX"},
    "RUN_MODEL": {"location": None, "signature": None},
    "SHAPE": {"out_type": DType.FLOAT32},
    "SKIP_GRAM": {"ngram_size": 0, "max_skip_size": 0, "include_all_ngrams": False},
    "SOFTMAX": {"beta": 0.0},
    "SPACE_TO_DEPTH": {"block_size": 0},
    "SPARSE_TO_DENSE": {"validate_indices": False},
    "SPLIT": {"num_splits": 0},
    "SPLIT_V": {"num_splits": 0},
    "SQUEEZE": {"squeeze_dims": None},
    "STABLEHLO_COMPOSITE": {
        "name": None,
        "decomposition_subgraph": None,
        "composite_attributes": None,
        "composite_attributes_format": 0,
        "version": 0,
    },
    "STRIDED_SLICE": {
        **dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0),
        "offset": False,
    },
    "SUB": {**_FUSED, "pot_scale_int16": True},
    "SVDF": {"rank": 0, **_FUSED, **_HYBRID},
    "TRANSPOSE_CONV": {**_STRIDED, **_BIAS_TYPE},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {**_LSTM, "time_major": False, "diagonal_recurrent_tensors": False},
    "UNIDIRECTIONAL_SEQUENCE_RNN": {**_FUSED, **_HYBRID, "time_major": False},
    "UNIQUE": {"idx_out_type": DType.INT32},
    "UNPACK": {"num": 0, "axis": 0},
    "VAR_HANDLE": {"container": None, "shared_name": None},
    "WHILE": {"cond_subgraph": None, "body_subgraph": None},
    **{op: {"keep_dims": False} for op in _REDUCERS},
    **{op: {"seed": 0, "seed2": 0} for op in _RANDOM},
}


def complete_options(op: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` with the defaults filled in. StableHLO's other operators are only carried, and go unchecked."""
    defaults = DEFAULT_OPTIONS.get(op, {})
    if op in DEFAULT_OPTIONS or not op.startswith("STABLEHLO_"):
        for name in options.keys() - defaults.keys():
            raise ValueError(f"{op} has no option {name!r}; it has {', '.join(defaults) or 'none'}")
    return {**defaults, **options}
