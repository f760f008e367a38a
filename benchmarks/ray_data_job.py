"""The peer of `benchmarks.pipeline`: the same job as a Ray Data user would write and tune it, with LiteRT actors.

python -m benchmarks.ray_data_job MODEL DATA OUT WORKERS MODEL_BATCH v1|v2|photographs

It gets circleval's own way of starting Ray, which skips the dashboard and stays on loopback.
"""

import io
import sys
from functools import partial

import numpy as np
import pyarrow as pa
import ray.data
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from pipeline.execution.ray_session import ray_session

BLOCKS_PER_WORKER = 8
BLOCK_BYTES = 4 << 20
"""With the default, the whole data set would be one block, and so go to one actor."""


class Classifier:
    def __init__(self, model: str, batch: int) -> None:
        self.lite = Interpreter(model, num_threads=1)
        self.batch = batch
        [self.input], [self.output] = self.lite.get_input_details(), self.lite.get_output_details()
        self.lite.resize_tensor_input(self.input["index"], [batch, *self.input["shape"][1:]])
        self.lite.allocate_tensors()

    def __call__(self, table: pa.Table) -> pa.Table:
        rows = table["input"].combine_chunks().flatten().to_numpy().reshape(-1, *self.input["shape"][1:])
        padded = np.concatenate([rows, np.zeros((-len(rows) % self.batch, *rows.shape[1:]), rows.dtype)])
        codes = []
        for start in range(0, len(padded), self.batch):
            self.lite.set_tensor(self.input["index"], padded[start : start + self.batch])
            self.lite.invoke()
            codes.append(self.lite.get_tensor(self.output["index"]))
        scale, zero_point = self.output["quantization"]
        scores = (np.concatenate(codes)[: len(rows)].astype(np.float32) - zero_point) * np.float32(scale)
        output = pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1])
        prediction = scores.argmax(1)
        correct = prediction == table["label"].to_numpy()
        return pa.table(
            {"id": table["id"], "label": table["label"], "output": output, "prediction": prediction, "correct": correct}
        )


class PhotographClassifier:
    """Decoding in the actor is faster than `read_images`, which sends pixels through the object store."""

    def __init__(self, model: str, batch: int) -> None:
        self.lite = Interpreter(model, num_threads=1)
        self.lite.allocate_tensors()
        [self.input], [self.output] = self.lite.get_input_details(), self.lite.get_output_details()

    def __call__(self, table: pa.Table) -> pa.Table:
        codes = []
        size = tuple(self.input["shape"][2:0:-1])
        for content in table["bytes"]:
            image = Image.open(io.BytesIO(content.as_py())).convert("RGB").resize(size, Image.Resampling.BILINEAR)
            self.lite.set_tensor(self.input["index"], np.asarray(image)[None])
            self.lite.invoke()
            codes.append(self.lite.get_tensor(self.output["index"]))
        scale, zero_point = self.output["quantization"]
        scores = (np.concatenate(codes).astype(np.float32) - zero_point) * np.float32(scale)
        output = pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1])
        return pa.table({"path": table["path"], "output": output})


def main(model: str, data: str, out: str, workers: str, batch: str, reader: str) -> None:
    with ray_session(None, int(workers), 0):
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        context.target_max_block_size = BLOCK_BYTES
        context.use_datasource_v2 = reader == "v2"
        # With a whole CPU for each actor, the read and write tasks would find none. These shares let all run.
        read = (
            partial(ray.data.read_binary_files, include_paths=True)
            if reader == "photographs"
            else ray.data.read_parquet
        )
        read(data, override_num_blocks=BLOCKS_PER_WORKER * int(workers), num_cpus=0.25).map_batches(
            PhotographClassifier if reader == "photographs" else Classifier,
            fn_constructor_args=(model, int(batch)),
            compute=ray.data.ActorPoolStrategy(size=int(workers)),
            num_cpus=0.5,
            batch_size=None,
            batch_format="pyarrow",
            zero_copy_batch=True,
        ).write_parquet(out, ray_remote_args={"num_cpus": 0.25})


if __name__ == "__main__":
    main(*sys.argv[1:])
