"""Hold a large unparsed table in a memory-mapped temporary file.

A column must be parsed as a whole, because its decimal separator, its date format and the number
of tolerated invalid cells depend on all rows. With the file, only one column is resident at a time.
"""

import mmap
from collections.abc import Iterable
from itertools import islice
from tempfile import TemporaryFile

import pyarrow as pa

MIN_SPOOLED_BYTES = 2**25
_BATCHES_PER_CHUNK = 16  # Long chunks keep the columns on separate pages.


class Spool:
    """The storage of one table."""

    _mapping: mmap.mmap | None = None

    def store_batches(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
        """Write `batches` to the file, and return a table that refers to it."""
        remaining = iter(batches)
        with TemporaryFile() as file:
            with pa.ipc.new_stream(file, schema) as writer:
                while chunk := list(islice(remaining, _BATCHES_PER_CHUNK)):
                    writer.write(pa.Table.from_batches(chunk).combine_chunks())
            file.flush()
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return pa.ipc.open_stream(pa.py_buffer(self._mapping)).read_all()

    def release_pages(self) -> None:
        """Remove the file's pages from resident memory. A later access loads them again."""
        if self._mapping and hasattr(mmap, "MADV_DONTNEED"):  # Windows does this by itself.
            self._mapping.madvise(mmap.MADV_DONTNEED)
            pa.default_memory_pool().release_unused()
