"""`expertree fit` on a Parquet file that may not fit in memory.

A sample settles the columns. The typed rows are then written to scratch files, a block at a time,
for the estimator to stream.
"""

import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from expertree.cli.rows import Roles, dataset_of
from expertree.cli.terminal import say
from expertree.data.dataset import Dataset
from expertree.data.sources import Scratch, partition_rows
from expertree.io import sources
from expertree.io.cells import FileOptions, read_cells
from expertree.io.layout import locate
from expertree.io.reading import Table, read_table
from expertree.io.values import Interpreter
from expertree.printing import counted

LONG_FROM_CELLS = 2**24
SAMPLE_CELLS = 2**21


@dataclass(frozen=True)
class LongParquet:
    path: str
    n_rows: int
    n_columns: int

    @staticmethod
    def at(path: str) -> LongParquet | None:
        """None for any other kind of file, and for one that is better read whole."""
        if not Path(path).is_file() or not sources.starts_with(Path(path), sources.PARQUET):
            return None
        n_columns = next(sources.parquet_blocks(Path(path), 1)).width
        n_rows = pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()
        return (
            LongParquet(path, n_rows, n_columns) if n_rows * n_columns > LONG_FROM_CELLS else None
        )

    def sample(self, *arguments: Any, **options: Any) -> Table:
        """`read_table` of rows from all over the file."""
        share, rng = SAMPLE_CELLS / (self.n_rows * self.n_columns), np.random.default_rng(0)
        blocks = sources.parquet_blocks(Path(self.path), self._block_rows)
        rows = pl.concat(block.filter(rng.random(block.height) < share) for block in blocks)
        described = json.dumps({"index_columns": sources.index_columns(Path(self.path))})
        rows.write_parquet(file := io.BytesIO(), metadata={"pandas": described})
        say(f"The file has {counted(self.n_rows, 'row')}. Its columns are judged by a sample.")
        try:
            return read_table(io.BytesIO(file.getvalue()), *arguments, **options)
        except ValueError as error:
            raise ValueError(f"In the sample, which numbers its rows anew: {error}") from error

    def dataset(
        self, sample: Table, roles: Roles, reading: Mapping[str, Any], scratch: Scratch
    ) -> Dataset:
        """All rows that have a target, kept in a scratch folder."""
        blocks = self._typed(sample, roles, FileOptions(**reading))
        rows = Dataset.stored((dataset_of(one, roles) for one in blocks if len(one.frame)), scratch)
        if len(rows) < self.n_rows:
            say(f"Left out {counted(self.n_rows - len(rows), 'row')} without a target.")
        return rows

    @property
    def _block_rows(self) -> int:
        return partition_rows(self.n_columns)

    def _typed(self, sample: Table, roles: Roles, options: FileOptions) -> Iterator[Table]:
        """The rows that have a target, read as those of the sample were."""
        aside = locate(list(roles.values()), sample.frame.columns).values()
        formats = {n: sample.formats[n] for n in [*sample.features, *sample.targets, *aside]}
        for name, column in sample.frame[list(formats)].select(pl.col(pl.String)).to_dict().items():
            formats[name] = replace(
                formats[name], labels=tuple(column.unique().drop_nulls().sort())
            )
        for cells in read_cells(self.path, [], options, block_rows=self._block_rows):
            frame = Interpreter(cells, formats, options).frame()
            kept = pl.select(pl.all_horizontal(frame[n].is_not_null() for n in sample.targets))
            frame, cells = frame.filter(kept.to_series()), cells.rows(kept.to_series().arg_true())
            for name in sample.targets:
                if sample.frame[name].dtype.is_integer():
                    if (is_broken := frame[name] % 1 != 0).any():
                        raise cells.refusal(name, is_broken, "is no class. Give --task regression.")
                    frame = frame.with_columns(frame[name].cast(pl.Int64))
            yield replace(sample, frame=frame, cells=cells, numbers=cells.lines)
