"""ai-edge-quantizer's side of `benchmarks.quantization`. It runs in an environment of its own, and prints CPU seconds.

python ai_edge_quantize.py MODEL ROWS.npy OUTPUT SCHEME ALGORITHM
"""

import sys
import time

import numpy as np
from ai_edge_quantizer import Quantizer, algorithm_manager, qtyping

BITS = {"w8a8": (8, 8), "w8a16": (16, 8), "w4a8": (8, 4)}


def main(model: str, rows: str, output: str, scheme: str, algorithm: str) -> None:
    since = time.process_time()
    quantizer = Quantizer(model)
    key = algorithm_manager.AlgorithmName[algorithm]
    every = ".*", qtyping.TFLOperationName.ALL_SUPPORTED
    if scheme == "w4":
        quantizer.add_dynamic_config(*every, 4, qtyping.QuantGranularity.BLOCKWISE_32, key)
    else:
        # Operators that an algorithm does not cover get the default one.
        quantizer.add_static_config(*every, *BITS[scheme])
        quantizer.add_static_config(*every, *BITS[scheme], algorithm_key=key)
        for end in (qtyping.TFLOperationName.INPUT, qtyping.TFLOperationName.OUTPUT):
            quantizer.update_quantization_recipe(".*", end, algorithm_key=algorithm_manager.AlgorithmName.NO_QUANTIZE)
    ranges = None
    if quantizer.need_calibration:
        ranges = quantizer.calibrate({"serving_default": [{"x": row[None]} for row in np.load(rows)]}, num_threads=1)
    quantizer.quantize(ranges, enable_progress_report=False).export_model(output, overwrite=True)
    print(f"\n{time.process_time() - since}")


if __name__ == "__main__":
    main(*sys.argv[1:])
