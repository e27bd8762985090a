"""Plot results. Each function draws on the matplotlib axes `ax`, or on new axes, and returns them.

Examples
--------
>>> import simkit as sk
>>> cube = sk.simulate(sk.LinearGaussian([1, 0]), sk.LeastSquares(), sk.KFold(5), n=[20, 40], reps=50)
>>> with sk.plot.together(cube):
...     ax = sk.plot.bias(cube)
>>> ax.get_xlabel(), ax.get_ylabel()
('n', 'Bias (squared loss)')
"""

from simkit.plot.heatmaps import heatmap
from simkit.plot.replicates import scatter, spread
from simkit.plot.summaries import (
    band,
    bias,
    choices,
    coverage,
    decomposition,
    estimates,
    regret,
    risk,
    rmse,
    summary,
    variance,
)
from simkit.plot.theme import (
    COLOURS,
    GUIDE,
    RIGHT,
    TRUTH,
    WRONG,
    color,
    legend,
    literal,
    panels,
    style,
    together,
)

__all__ = [
    "COLOURS",
    "GUIDE",
    "RIGHT",
    "TRUTH",
    "WRONG",
    "band",
    "bias",
    "choices",
    "color",
    "coverage",
    "decomposition",
    "estimates",
    "heatmap",
    "legend",
    "literal",
    "panels",
    "regret",
    "risk",
    "rmse",
    "scatter",
    "spread",
    "style",
    "summary",
    "together",
    "variance",
]
