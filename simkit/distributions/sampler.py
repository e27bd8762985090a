"""Draw seeded replicates from a distribution."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simkit.core.batch import Batch
from simkit.distributions.base import Distribution, Sample
from simkit.distributions.risk.evaluator import TrueRiskEvaluator
from simkit.kernels.sampling.random_keys import hash_text
from simkit.kernels.sampling.variates import make_generator
from simkit.utils.representation import round_digits

DEFAULT_TEST_SIZE = 1000
# Determines which replicates share a generator, so changing it changes every result.
_DATA_BLOCK_ELEMENTS = 2**20


@dataclass(frozen=True, eq=False)
class ReplicateSampler:
    """The replicates of one distribution, n and seed. Replicate i is the same in any requested range."""

    distribution: Distribution
    n: int
    seed: int
    test_size: int = DEFAULT_TEST_SIZE

    @cached_property
    def _stream_name(self) -> str:
        # Array hashes and trailing digits can differ between machines, and must not change the stream.
        return round_digits(re.sub(r" #\w{8}>", ">", repr(self.distribution)))

    @property
    def block_size(self) -> int:
        """The number of consecutive replicates that are drawn from one generator."""
        return self.distribution.block_size(self.n, _DATA_BLOCK_ELEMENTS)

    def iter_blocks(
        self, start: int, stop: int, block_size: int, purpose: str
    ) -> Iterator[tuple[np.random.Generator, slice]]:
        """Yield the generator of each block that overlaps replicates [start, stop), and the overlap in it.

        Each `purpose` has an independent random stream.
        """
        key = hash_text(f"{self._stream_name}|{self.n}|{purpose}")
        for block_index in range(start // block_size, -(-stop // block_size)):
            seed_sequence = np.random.SeedSequence(self.seed, spawn_key=(*divmod(key, 2**32), block_index))
            offset = block_index * block_size
            yield make_generator(seed_sequence), slice(max(start - offset, 0), min(stop - offset, block_size))

    def draw_replicates(self, start: int, stop: int) -> TrueRiskEvaluator:
        """Draw the replicates [start, stop), and return the evaluator that holds their batch."""
        block_size, samples, keys = self.block_size, [], []
        for rng, overlap in self.iter_blocks(start, stop, block_size, "data"):
            keys.append(rng.bit_generator.random_raw(block_size)[overlap])
            samples.append(self.distribution.draw(rng, block_size, self.n)[overlap])
        sample = Sample.join(samples)
        batch = Batch(
            np.require(sample.X, np.float64, ["C", "W"]),
            np.require(sample.y, np.float64, ["C", "W"]),
            np.concatenate(keys),
            self.distribution.classes,
            groups=sample.groups,
            time=sample.time,
            schema=self.distribution.schema,
            target=sample.target,
        )
        return TrueRiskEvaluator(self, start, batch)
