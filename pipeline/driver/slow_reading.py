"""A note for jobs that spend their time decoding Parquet's lists."""

from collections.abc import Iterator, Mapping

from pipeline.data.arrow.columns import element_type
from pipeline.data.binding.readers import Tensors
from pipeline.execution.sweep import Sweep

_NOTICEABLE_SECONDS = 2
_NOTICEABLE_SHARE = 0.3
_CONVERSION = (
    "import pyarrow as a, pyarrow.dataset as d; "
    "r = d.dataset('DATA', partitioning='hive').scanner(batch_size=256, use_threads=False).to_reader(); "
    "w = a.ipc.new_file('data.arrow', r.schema); [w.write(b) for b in r]; w.close()"
)


def on_slow_reading(sweep: Sweep, seconds: Mapping[str, float]) -> Iterator[str]:
    """`seconds` are the workers', by stage."""
    readers = (feed.reader for feeds in sweep.binding.feeds.values() for feed in feeds)
    kinds = [sweep.dataset.schema.field(reader.names[0]).type for reader in readers if isinstance(reader, Tensors)]
    waited, total = seconds.get("read", 0), sum(seconds.values())
    is_slow = waited > max(_NOTICEABLE_SECONDS, _NOTICEABLE_SHARE * total)
    if is_slow and sweep.dataset.format == "parquet" and any(element_type(kind) != kind for kind in kinds):
        yield (
            f"the workers waited {waited / total:.0%} of their time for Parquet's lists, which are decoded value by "
            f'value. An Arrow copy is read in place; for the file or folder DATA: python -c "{_CONVERSION}"'
        )
