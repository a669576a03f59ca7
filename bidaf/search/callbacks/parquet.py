"""`trials.parquet` and `curves.parquet`."""

import pyarrow as pa

from bidaf.runs.reader import Run
from bidaf.search.callbacks.base import Callback


class ParquetCallback(Callback):
    """Copies the trials and their curves to Parquet files when the search ends."""

    def on_search_end(self) -> None:
        from pyarrow import parquet

        run = Run(self.run)
        run.is_active = False  # The lease is still held, but unfinished trials are now paused.
        for name, table in ("trials", run.trials_table()), ("curves", run.curves_table()):
            sink = pa.BufferOutputStream()
            parquet.write_table(table, sink)
            run.directory.write_bytes(f"{name}.parquet", sink.getvalue())
