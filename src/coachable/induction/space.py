"""The search space: every candidate literal as a bitset over the examples."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coachable.arrays import Bools, Floats, Ints
from coachable.induction.clauses import Clause, GroupKey, Literal
from coachable.induction.examples import LabeledExamples
from coachable.induction.templates import LiteralTemplate, get_type_name
from coachable.induction.thresholds import SplitCandidates
from coachable.rules.schema import Schema

MAX_TEMPLATES = 128  # Beyond this, those with the lowest information gain are dropped.
UNSHARED_TABLE = 0  # The index of the table whose literals share no variable.
_WORD_BITS = 64

type Bitset = NDArray[np.uint64]
type EncodedClause = tuple[LiteralIndex, ...]


class LiteralIndex(NamedTuple):
    """A row of a literal table. Literals with the same table and slot share their variable."""

    table: int
    slot: int
    row: int


class LiteralTable(NamedTuple):
    """The literals whose shared variable has one type: a row per template and threshold."""

    templates: list[LiteralTemplate]
    thresholds: Floats  # (templates, thresholds)
    costs: Floats  # (rows,)
    bits: Bitset  # (objects, rows, words)
    any_object_bits: Bitset  # (1, rows, words)


class ExtensionPoint(NamedTuple):
    """A table and variable slot at which a literal can be added to a clause."""

    table: int
    slot: int
    coverage: Bitset  # Of the clause: (objects, words), or (1, words) for a new variable.


class LiteralSpace:
    """Positive examples occupy the first words of a bitset, and negative examples the rest."""

    def __init__(
        self, schema: Schema, templates: Sequence[LiteralTemplate], examples: LabeledExamples
    ) -> None:
        self._examples, split = examples, examples.positive_count
        self.positive_word_count = -(-split // _WORD_BITS)
        self.all_examples = self._pack_bits(np.ones(len(examples), np.bool_))
        values = (template.compute_values(examples) for template in templates)
        candidates = SplitCandidates.from_values((x[:, :split], x[:, split:]) for x in values)
        # The signal of one object is diluted by the other objects of its type.
        object_counts = np.array([template.columns.shape[1] for template in templates])
        gains = candidates.compute_max_gains() * object_counts**2
        selected = np.sort(np.argsort(-gains, kind="stable")[:MAX_TEMPLATES])
        thresholds = candidates.take_rows(selected).select_thresholds()
        by_type: dict[str | None, list[int]] = {None: []}
        for row, template in enumerate(templates[index] for index in selected):
            key = get_type_name(schema, template.free_variables[0]) if template.is_shared else None
            by_type.setdefault(key, []).append(row)
        self.tables = [
            self._build_table([templates[selected[row]] for row in rows], thresholds[rows])
            for rows in by_type.values()
        ]

    def count_covered(self, bits: Bitset) -> tuple[Floats, Floats]:
        """Return the weighted counts of true and false positives in each bitset."""
        bit_counts = np.bitwise_count(bits)
        positives = bit_counts[..., : self.positive_word_count].sum(axis=-1, dtype=np.uint32)
        negatives = bit_counts[..., self.positive_word_count :].sum(axis=-1, dtype=np.uint32)
        return (
            np.multiply(positives, self._examples.positive_weight, dtype=np.float64),
            np.multiply(negatives, self._examples.negative_weight, dtype=np.float64),
        )

    def compute_coverage(self, clause: EncodedClause) -> Bitset:
        covered = self.all_examples
        for group in self._intersect_groups(clause).values():
            covered = covered & np.bitwise_or.reduce(group)
        return covered

    def compute_cost(self, clause: EncodedClause) -> float:
        return float(sum(self.tables[literal.table].costs[literal.row] for literal in clause))

    def generate_extension_points(
        self, clause: EncodedClause, subset: Bitset
    ) -> Iterator[ExtensionPoint]:
        covered, groups = self.compute_coverage(clause) & subset, self._intersect_groups(clause)
        for index, table in enumerate(self.tables):
            slots = [slot for table_index, slot in groups if table_index == index != UNSHARED_TABLE]
            if table.templates:
                yield ExtensionPoint(index, max(slots, default=-1) + 1, covered[None])
            for slot in slots:
                yield ExtensionPoint(index, slot, covered & groups[index, slot])

    def extend_coverage(self, point: ExtensionPoint, rows: Ints | slice = slice(None)) -> Bitset:
        """Return (rows, words): the clause's coverage after adding the literal of each row."""
        table = self.tables[point.table]
        bits = table.any_object_bits if len(point.coverage) == 1 else table.bits
        covered: Bitset = bits[0, rows] & point.coverage[0]
        for object_bits, object_coverage in zip(bits[1:], point.coverage[1:], strict=True):
            covered |= object_bits[rows] & object_coverage
        return covered

    def sample_bottom_clause(self, subset: Bitset, rng: np.random.Generator) -> list[Bools] | None:
        """Return, per table, a mask of the literals that a random positive example satisfies."""
        mask = np.unpackbits(subset[: self.positive_word_count].view(np.uint8), bitorder="little")
        if not mask.any():
            return None
        byte, bit = divmod(int(rng.choice(np.flatnonzero(mask))), 8)
        table_bytes = (table.any_object_bits[0].view(np.uint8) for table in self.tables)
        return [rows[:, byte] >> bit & 1 == 1 for rows in table_bytes]

    def decode_clause(self, clause: EncodedClause) -> Clause:
        literals = []
        for table, slot, row in clause:
            thresholds = self.tables[table].thresholds
            template = self.tables[table].templates[row // thresholds.shape[1]]
            literals.append(Literal(template, float(thresholds.flat[row]), (table, slot)))
        return tuple(literals)

    def _intersect_groups(self, clause: EncodedClause) -> dict[GroupKey, Bitset]:
        groups: dict[GroupKey, Bitset] = {}
        for table, slot, row in clause:
            previous = groups.get((table, slot), self.all_examples)
            groups[table, slot] = previous & self.tables[table].bits[:, row]
        return groups

    def _pack_bits(self, mask: Bools) -> Bitset:
        parts = []
        for part in np.split(mask, [self._examples.positive_count], axis=-1):
            packed = np.zeros((*part.shape[:-1], -(-part.shape[-1] // _WORD_BITS) * 8), np.uint8)
            packed[..., : -(-part.shape[-1] // 8)] = np.packbits(part, axis=-1, bitorder="little")
            parts.append(packed.view(np.uint64))
        return np.concatenate(parts, axis=-1)

    def _build_table(self, templates: list[LiteralTemplate], thresholds: Floats) -> LiteralTable:
        blocks = []
        for template, row_thresholds in zip(templates, thresholds, strict=True):
            if template.category is not None:
                row_thresholds[:] = template.sign / 2
            values = template.compute_values(self._examples)
            blocks.append(self._pack_bits(values[:, None] < row_thresholds[:, None]))
        bits = np.hstack(blocks) if blocks else np.zeros((1, 0, len(self.all_examples)), np.uint64)
        costs = np.repeat([template.cost for template in templates], thresholds.shape[1])
        any_object_bits = bits if len(bits) == 1 else np.bitwise_or.reduce(bits, keepdims=True)
        return LiteralTable(templates, thresholds, costs, bits, any_object_bits)
