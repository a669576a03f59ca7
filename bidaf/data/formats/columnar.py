"""Parquet and Arrow files."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from bidaf.data.formats.content import SizeLimit

_PARQUET_MAGIC, _ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
COLUMNAR_MAGICS = _PARQUET_MAGIC, _ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC
_PARQUET_TRAILER_BYTES = 8  # The size of the footer, and the magic.
_BATCH_SIZE = 32
# Arrow stores a compressed buffer as its unpacked size (int64), then a Zstandard or LZ4 frame.
_COMPRESSED_BUFFER = re.compile(rb"\0\0\0(?:\x28\xb5\x2f\xfd|\x04\x22\x4d\x18)")


def _open_parquet(content: bytes) -> Any:
    from pyarrow import parquet

    file = parquet.ParquetFile(pa.BufferReader(content))
    if not any(map(pa.types.is_dictionary, file.schema_arrow.types)):
        return file
    # Each batch would copy all categories, which takes quadratic time. Without the Arrow schema
    # in its footer, the file has plain columns.
    footer = content[-file.metadata.serialized_size - _PARQUET_TRAILER_BYTES :]
    plain_footer = _PARQUET_MAGIC + footer.replace(b"ARROW:schema", b"ARROW:unused")
    metadata = parquet.read_metadata(pa.BufferReader(plain_footer))
    return parquet.ParquetFile(pa.BufferReader(content), metadata=metadata)


def _read_batches(content: bytes) -> Iterator[pa.RecordBatch]:
    """Yield small batches, with categorical columns expanded so that their size is the real one."""
    if content.startswith(_PARQUET_MAGIC):
        batches = _open_parquet(content).iter_batches(_BATCH_SIZE)
    else:
        is_file = content.startswith(_ARROW_FILE_MAGIC)
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(content)
        table = reader.read_all()
        table.validate(full=True)
        batches = table.to_reader(_BATCH_SIZE)
    for batch in batches:
        columns = [
            column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column
            for column in batch.columns
        ]
        yield pa.RecordBatch.from_arrays(columns, batch.schema.names)


def read_columnar_records(content: bytes, size_limit: SizeLimit) -> Iterator[dict[str, Any]]:
    """Yield the rows of a Parquet or Arrow file, once their total size has passed the limit."""
    if not content.startswith(_PARQUET_MAGIC):
        size_limit.check_file(
            int.from_bytes(content[match.start() - 5 : match.start()], "little")
            for match in _COMPRESSED_BUFFER.finditer(content)
        )
    size_limit.check_file(batch.nbytes for batch in _read_batches(content))
    for batch in _read_batches(content):
        yield from batch.to_pylist()
