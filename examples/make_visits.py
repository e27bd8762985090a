"""Write visits.csv: three clinic visits for each of 120 synthetic patients.

The table has the faults of a raw export: missing values, repeated subjects, and a column that is filled in
only after the outcome.
"""

from pathlib import Path

import numpy as np
import pandas as pd


def make_visits(patient_count: int = 120, visits_per_patient: int = 3) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    age, weight, glucose = rng.normal(size=(3, patient_count))
    is_smoker = rng.random(patient_count) < 0.3
    log_odds = 0.7 * age + 1.2 * glucose + 0.8 * is_smoker - 0.8
    has_progressed = rng.logistic(size=patient_count) < log_odds
    patients = pd.DataFrame(
        {
            "patient_id": [f"P{index + 1:03}" for index in range(patient_count)],
            "age": (60 + 10 * age).round().astype(int),
            "smoker": np.where(is_smoker, "yes", "no"),
            "weight": 80 + 12 * weight,
            "glucose": 6.5 + glucose,
            "rescue_dose": np.where(has_progressed, rng.integers(1, 9, patient_count) * 5, 0),
            "progressed": np.where(has_progressed, "yes", "no"),
        }
    )
    visits = patients.loc[patients.index.repeat(visits_per_patient)].reset_index(drop=True)
    visits[["weight", "glucose"]] += rng.normal(scale=[1, 0.2], size=(len(visits), 2))
    visits["weight"] = visits["weight"].mask(rng.random(len(visits)) < 0.03)
    return visits.round(1)


if __name__ == "__main__":
    make_visits().to_csv(Path(__file__).with_name("visits.csv"), index=False)
