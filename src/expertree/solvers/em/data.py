"""A dataset, as the blocks that EM sums over."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expertree.core.linear.block import Block, rows_of_groups
from expertree.core.linear.layout import Layout
from expertree.data.dataset import Dataset, Partition
from expertree.data.extras import label_keys
from expertree.data.profile import positions_within, sample_positions
from expertree.data.splitting import unit_positions
from expertree.engine.blocks import Blocks, LocalBlocks, add_up
from expertree.engine.cluster import DaskBlocks, has_client
from expertree.engine.rows import Index, Rows, concatenate
from expertree.engine.threads import row_blocks
from expertree.model import Model
from expertree.specification import Weighting

SAMPLE_ROWS = 12_000
"""The search runs on about this many rows: enough to show a regime that holds 1% of them."""

BLOCK_ROWS = 8192
"""Long enough to hide Python's overhead, and short enough to share out among threads."""

THREADS_FROM_BLOCKS = 8
"""Fewer prepared blocks are summed before threads would have started."""

KEPT_BYTES = 160e6
"""Encoded rows are kept between passes up to this size, and otherwise encoded again."""


class Data(NamedTuple):
    """All rows, their weight, and the sample to search on."""

    blocks: Blocks
    total_weight: float
    sample: Block
    clusters: np.ndarray | None = None  # See `Problem`.


class Units(NamedTuple):
    """The rows that have weight, with each group's together. A unit is a row or a group."""

    n_units: int
    order: np.ndarray | None  # None is all rows, as they come.
    bounds: np.ndarray | None

    @staticmethod
    def of(rows: Rows) -> Units:
        order = None if rows.weight is None or rows.weight.all() else rows.weighted()
        if rows.group is None:
            return Units(rows.n_rows if order is None else len(order), order, None)
        order = rows.weighted()
        codes = np.unique(rows.group[order], return_inverse=True)[1]
        bounds = np.concatenate([[0], np.cumsum(np.bincount(codes))])
        return Units(len(bounds) - 1, order[np.argsort(codes, kind="stable")], bounds)

    @property
    def n_rows(self) -> int:
        return self.n_units if self.bounds is None else int(self.bounds[-1])

    def rows(self, units: Index) -> tuple[Index, np.ndarray | None]:
        """The rows of some units, and the bounds of the groups among them."""
        index, bounds = (units, None) if self.bounds is None else rows_of_groups(self.bounds, units)
        return index if self.order is None else self.order[index], bounds

    def slices(self) -> list[slice]:
        """The units of each block."""
        n_blocks = -(-self.n_rows // BLOCK_ROWS)
        return row_blocks(self.n_units, -(-self.n_units // n_blocks))

    def sample(self, rows: Rows) -> np.ndarray:
        """The units to search on. Rows that repeat one another are drawn together."""
        if self.bounds is None and rows.unit is not None and self.n_units > SAMPLE_ROWS:
            places = unit_positions(rows.unit if self.order is None else rows.unit[self.order])
            return np.sort(np.argsort(places, kind="stable")[:SAMPLE_ROWS])
        return sample_positions(self.n_units, max(SAMPLE_ROWS * self.n_units // self.n_rows, 200))


@dataclass(frozen=True)
class BlockMaker:
    """All that turns a dataset into blocks. It is small, and can be sent to a worker."""

    model: Model
    layout: Layout
    weighting: Weighting
    n_jobs: int | None = 1

    def rows(self, dataset: Dataset) -> Rows:
        """The whole dataset in memory."""
        return self.weighting.all_rows(self.model, dataset)

    def of_dataset(self, dataset: Dataset) -> Data:
        """Partitions stay where they are, unless they are small or groups may span them."""
        is_small = 8 * len(dataset) * (2 * self.layout.n_inputs + 3) <= KEPT_BYTES
        is_remote = dataset.is_dask and has_client()
        if dataset.in_memory or "groups" in dataset.extras or (is_small and not is_remote):
            return self.of_rows(self.rows(dataset))
        positions = sample_positions(len(dataset), SAMPLE_ROWS)
        samples, weights = zip(
            *dataset.gather(partial(self._sample, positions, len(dataset))), strict=True
        )
        *_, sample, clusters = self.of_rows(concatenate(samples))
        if dataset.is_dask:
            return Data(DaskBlocks(dataset.delayed(self._blocks)), sum(weights), sample, clusters)
        return Data(_RereadBlocks(self, dataset), sum(weights), sample, clusters)

    def of_rows(self, rows: Rows) -> Data:
        """A float array is never copied whole, so it may be memory-mapped."""
        units, n_jobs = Units.of(rows), self.n_jobs
        if not units.n_units:
            raise ValueError("Too few rows have any weight. Leave out those that have none.")
        sampled = units.sample(rows)
        sample = self.block(rows, units, sampled).with_products()
        clusters = self._clusters(rows, units.rows(sampled)[0])
        if sample.n_units == units.n_units:
            return Data(LocalBlocks([sample]), sample.total_weight, sample, clusters)
        p = len(sample.experts.X) + len(sample.gates.X) * (sample.gates is not sample.experts)
        size, total_weight = 8 * units.n_rows * (p + len(sample.Y)), float(rows.weights.sum())
        if size > KEPT_BYTES:
            read = partial(self.block, rows, units)
            return Data(LocalBlocks(units.slices(), read, n_jobs), total_weight, sample, clusters)
        blocks = list(self.in_order(rows))
        if size * p < KEPT_BYTES:
            blocks = [block.with_products() for block in blocks]
            n_jobs = n_jobs if len(blocks) >= THREADS_FROM_BLOCKS else 1
        return Data(LocalBlocks(blocks, None, n_jobs), total_weight, sample, clusters)

    def in_order(self, rows: Rows) -> Iterator[Block]:
        units = Units.of(rows)
        return (self.block(rows, units, some) for some in units.slices())

    def block(self, rows: Rows, units: Units, some: Index) -> Block:
        index, bounds = units.rows(some)
        shape, rows = self.layout.model, rows.take(index)
        batch = rows.batch()
        if bounds is not None:
            self._refuse_varying_gate(batch.X, bounds)
        return Block.of(batch, shape.expert_inputs, shape.gate_inputs, bounds, rows.relative)

    def unread(self, partition: Partition) -> tuple[list[slice], Callable[[slice], Block]]:
        """The units of each of a partition's blocks, and the function that makes a block."""
        rows = self.model.encoded(self.weighting.rows(self.model, partition))
        if not (units := Units.of(rows)).n_units:  # One row stands for them all, and adds zeros.
            units = Units(1, None, None)
        return units.slices(), partial(self.block, rows, units)

    def _clusters(self, rows: Rows, index: Index) -> np.ndarray | None:
        """Repeats, or stretches of time. Where X identifies a row, its frequency is of copies."""
        if rows.unit is not None:
            return np.unique(rows.unit[index], return_inverse=True)[1]
        if rows.time is not None:
            ranks = np.unique(rows.time[index], return_inverse=True)[1]
            return (ranks / np.sqrt(ranks.max() + 1)).astype(int)
        if rows.weight is not None and self.weighting.repeats.by:
            return np.arange(len(rows.weight[index]))
        return None

    def _blocks(self, partition: Partition) -> list[Block]:
        slices, read = self.unread(partition)
        return list(map(read, slices))

    def _sample(
        self, positions: np.ndarray, n_rows: int, partition: Partition
    ) -> tuple[Rows, float]:
        rows = self.model.encoded(self.weighting.rows(self.model, partition))
        index = positions_within(partition, positions)
        if rows.unit is not None:
            index = np.flatnonzero(unit_positions(rows.unit) < len(positions) / n_rows)
        return rows.take(index), float(rows.weights.sum())

    def _refuse_varying_gate(self, X: np.ndarray, bounds: np.ndarray) -> None:
        encoder, inputs = self.model.encoder, np.array(self.layout.gate_inputs, int)
        varies = (X[inputs] != X[inputs][:, np.repeat(bounds[:-1], np.diff(bounds))]).any(axis=1)
        if columns := sorted({encoder.features[j].column for j in inputs[varies]}):
            raise ValueError(
                f"The gate's columns {[encoder.schema.names[j] for j in columns]} vary within a "
                "group, but a group has one gate. Choose gate_features that do not, or [] for none."
            )


class _RereadBlocks(NamedTuple):
    """Threads share the blocks of one partition, so that memory does not grow with their number."""

    maker: BlockMaker
    dataset: Dataset

    def total[T](self, function: Callable[[Block], T]) -> T:
        def of_partition(partition: Partition) -> T:
            return LocalBlocks(*self.maker.unread(partition), self.maker.n_jobs).total(function)

        return add_up(self.dataset.map(of_partition))


def sample_assignment(assignment: ArrayLike, rows: Rows) -> np.ndarray:
    """(K, u) for the sample, from each row's label or its probabilities (rows, K)."""
    given, units = np.asarray(assignment), Units.of(rows)
    if given.ndim not in (1, 2) or len(given) != rows.n_rows:
        raise ValueError(f"assignment has shape {given.shape}, but X has {rows.n_rows} rows.")
    index, bounds = units.rows(units.sample(rows))
    if given.ndim == 1:
        label_keys(given, "assignment")  # Refuses gaps.
        shares = 1.0 * (np.unique(given)[:, None] == given[index])
    elif (np.isfinite(given) & (given >= 0)).all() and given.any(axis=1).all():
        shares = (given[index] / given[index].sum(axis=1, keepdims=True)).T
    else:
        raise ValueError("Each row of assignment must hold probabilities, not all of them 0.")
    return shares if bounds is None else np.add.reduceat(shares, bounds[:-1], 1) / np.diff(bounds)
