"""Write patients.csv: 100 synthetic patients, with 80 markers that are independent of the outcome."""

from pathlib import Path

import numpy as np
import pandas as pd


def make_patients(n: int = 100, marker_count: int = 80) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    names = [f"marker_{j + 1}" for j in range(marker_count)]
    table = pd.DataFrame(rng.normal(size=(n, marker_count)).round(1), columns=names)
    table = table.mask(rng.random(table.shape) < 0.01)
    table.insert(0, "outcome", rng.permutation(["relapse", "remission"] * (n // 2)))
    return table


if __name__ == "__main__":
    make_patients().to_csv(Path(__file__).with_name("patients.csv"), index=False)
