"""k-nearest-neighbor regression and classification."""

from collections.abc import Sequence

import numpy as np

from simkit.core.batch import Batch
from simkit.core.component import component
from simkit.core.learner import Candidates, Fits, Learner, Request, Traits
from simkit.core.losses import Loss
from simkit.core.splits import Splits
from simkit.exceptions import SettingError
from simkit.solvers.neighbors import Voting, predict_neighbor_means


@component
class NearestNeighbors(Learner):
    """The mean of y over the k training rows that are nearest in Euclidean distance.

    In classification, the prediction is each class's fraction of the k votes. The search is exact. A tie in
    distance selects the earlier row, and a tied vote selects the first class. A row that resampling repeats
    is counted with its multiplicity. The degrees of freedom d and the VC dimension are both the number of
    training rows divided by k.

    Parameters
    ----------
    k : int or sequence of int
        The number of neighbors, or a path of such numbers. A path costs little more than its largest k.

    Examples
    --------
    >>> NearestNeighbors(range(1, 8, 2))
    NearestNeighbors(k=[1, 3, 5, 7])
    """

    k: int | Sequence[int] | np.ndarray

    def __post_init__(self) -> None:
        self._validate_path("k", 1, integer=True)

    @property
    def traits(self) -> Traits:
        return Traits(probabilities=True, multiclass=True, dof=True, vc=True)

    @property
    def candidates(self) -> Candidates:
        return Candidates.along("k", self.k, simpler="larger")

    @property
    def _ks(self) -> np.ndarray:
        return np.atleast_1d(np.array(self.k))

    def check(self, batch: Batch, loss: Loss) -> None:
        super().check(batch, loss)
        self._check_train_size(batch.n)

    def _check_train_size(self, train_size: int) -> None:
        if (k := self._ks.max()) > train_size:
            raise SettingError(
                f"NearestNeighbors(k={k}) needs at least {k} training rows, got {train_size}. Lower k."
            )

    def fit(self, batch: Batch, splits: Splits, request: Request) -> Fits:
        train_sizes = splits.train_sizes(batch.n)
        self._check_train_size(train_sizes.min())
        voting = Voting(self._ks)
        held_out = predict_neighbor_means(batch, splits, voting, None)
        at_new = None if request.new is None else predict_neighbor_means(batch, splits, voting, request.new)
        fits = Fits(held_out, at_new).map(lambda means: means if batch.n_classes > 2 else means[..., 0])
        dof = train_sizes[..., None, None] / self._ks if request.dof else None
        return Fits(fits.held_out, fits.at_new, dof=dof, vc=dof)
