"""Compute the true risk of fits to simulated data: in closed form, by quadrature, or on a test sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from simkit.core.batch import Batch
from simkit.core.learner import Learner, Request
from simkit.core.losses import Loss
from simkit.core.metric_loss import MetricLoss
from simkit.core.splits import Splits
from simkit.distributions.base import Quadrature, Sample
from simkit.distributions.risk.expected_loss import Risk, compute_expected_loss
from simkit.utils.chunking import iter_slices

if TYPE_CHECKING:
    from simkit.distributions.sampler import ReplicateSampler

# Determines which test samples share a generator, so changing it changes every sampled risk.
_TEST_BLOCK_ELEMENTS = 2**19
_MAX_CHUNK_ELEMENTS = 2**20

# Chunks of a batch: the datasets' indices, their batch, and the rows on which to evaluate their fits.
type _EvaluationChunks = Iterator[tuple[slice, Batch, Sample]]


@dataclass(frozen=True, eq=False)
class TrueRiskEvaluator:
    """A `batch` of consecutive replicates from the sampler `source`, beginning at replicate `start`."""

    source: ReplicateSampler
    start: int
    batch: Batch

    def __getitem__(self, datasets: slice) -> TrueRiskEvaluator:
        start, stop, _ = datasets.indices(len(self.batch))
        if stop - start == len(self.batch):
            return self  # keeps the batch's cache
        return TrueRiskEvaluator(self.source, self.start + start, self.batch[start:stop])

    def iter_test_samples(self, size: int, purpose: str, values_per_row: int) -> _EvaluationChunks:
        """Draw `size` independent rows for each dataset, from the random stream named `purpose`.

        `values_per_row` is the number of predictions that the caller makes at each row. It bounds the chunks.
        """
        distribution, target = self.source.distribution, self.batch.target
        block_size = distribution.block_size(size, _TEST_BLOCK_ELEMENTS)
        blocks = self.source.iter_blocks(self.start, self.start + len(self.batch), block_size, purpose)
        offset = 0
        for rng, overlap in blocks:
            dataset_count = overlap.stop - overlap.start
            # A block is always drawn in full. Replicates outside the batch use the nearest dataset's target.
            target_indices = offset + np.clip(np.arange(block_size) - overlap.start, 0, dataset_count - 1)
            block_targets = None if target is None else target[target_indices]
            sample = distribution.fresh(rng, block_size, size, block_targets)[overlap]
            for chunk in iter_slices(dataset_count, _MAX_CHUNK_ELEMENTS // (size * values_per_row)):
                datasets = slice(offset + chunk.start, offset + chunk.stop)
                yield datasets, self[datasets].batch, sample[chunk]
            offset += dataset_count

    def describe_method(self, learner: Learner, loss: Loss) -> str:
        """Describe how `compute_risk` evaluates `learner`, for the cube's metadata."""
        distribution, traits = self.source.distribution, learner.traits
        is_exact = not isinstance(loss, MetricLoss) and (
            distribution.constant_risk(loss) is not None
            or (traits.link and distribution.linear_risk(traits.link, loss))
            or distribution.quadrature(self.source.n, traits, loss)
        )
        return "exact" if is_exact else f"{self.source.test_size} fresh rows per replicate"

    def compute_full_fit_risk(self, learner: Learner, loss: Loss) -> Risk:
        """Compute the true risk (B, 1, M) of the fit to all rows, once for each batch."""
        splits = Splits.whole(self.batch, predict=False)
        return self.batch.cached((learner, loss, "risk"), lambda: self.compute_risk(learner, loss, splits))

    def compute_risk(self, learner: Learner, loss: Loss, splits: Splits, contaminated: bool = False) -> Risk:
        """Compute the true risk (B, S, M) of each fit, by the most exact method for each member learner."""
        risks = [self._compute_member_risk(member, loss, splits, contaminated) for member in learner.members]
        return _concatenate_risks(risks, axis=2)

    def _compute_member_risk(self, learner: Learner, loss: Loss, splits: Splits, contaminated: bool) -> Risk:
        distribution, batch = self.source.distribution, self.batch
        traits, M = learner.traits, len(learner.candidates)
        if (constant := distribution.constant_risk(loss)) is not None:
            return Risk(np.full((len(batch), len(splits), M), constant))

        needs_sample = isinstance(loss, MetricLoss)
        if traits.link and not needs_sample and (closed_form := distribution.linear_risk(traits.link, loss)):
            request, split_risks = Request(loss, coef=True, contaminated=contaminated), []
            for chunk in splits.chunks((1 + batch.p) * M):
                coef = learner.fit(batch, chunk, request).coef
                assert coef is not None
                split_risks.append(Risk(closed_form(np.ascontiguousarray(coef.swapaxes(2, 3)), batch)))
            return _concatenate_risks(split_risks, axis=1)

        quadrature = None if needs_sample else distribution.quadrature(batch.n, traits, loss)
        if quadrature is None:
            dataset_chunks = self.iter_test_samples(self.source.test_size, "truth", M)
        else:
            dataset_chunks = self._iter_quadrature_nodes(quadrature, max(M, batch.p))
        dataset_risks = []
        for datasets, chunk_batch, sample in dataset_chunks:
            request, split_risks = Request(loss, new=sample.X, contaminated=contaminated), []
            for chunk in splits[datasets, :].chunks(sample.X.shape[1] * M):
                predicted = learner.fit(chunk_batch, chunk, request).at_new
                assert predicted is not None
                split_risks.append(
                    compute_expected_loss(
                        loss, sample, predicted, batch.n_classes, is_random=quadrature is None
                    )
                )
            dataset_risks.append(_concatenate_risks(split_risks, axis=1))
        return _concatenate_risks(dataset_risks, axis=0)

    def _iter_quadrature_nodes(self, quadrature: Quadrature, values_per_row: int) -> _EvaluationChunks:
        for datasets in iter_slices(
            len(self.batch), _MAX_CHUNK_ELEMENTS // (quadrature.size * values_per_row)
        ):
            batch = self[datasets].batch
            yield datasets, batch, quadrature.nodes(batch)


def _concatenate_risks(risks: list[Risk], axis: int) -> Risk:
    """Concatenate along `axis`. An exact risk gets variance 0 if any other risk has a variance."""
    if len(risks) == 1:
        return risks[0]
    value = np.concatenate([risk.value for risk in risks], axis)
    if all(risk.variance is None for risk in risks):
        return Risk(value)
    variances = [np.zeros_like(risk.value) if risk.variance is None else risk.variance for risk in risks]
    return Risk(value, np.concatenate(variances, axis))
