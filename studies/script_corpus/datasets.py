"""The simulated CSV files that the scripts of the corpus read."""

from pathlib import Path

import numpy as np
import pandas as pd


def _make_genes(rng: np.random.Generator) -> pd.DataFrame:
    """Many columns, of which three carry a weak signal."""
    X = rng.normal(size=(200, 150))
    frame = pd.DataFrame(X.round(4)).add_prefix("g")
    return frame.assign(label=(X[:, :3].sum(axis=1) + rng.normal(0, 2.5, len(X)) > 0).astype(int))


def _make_customers(rng: np.random.Generator) -> pd.DataFrame:
    """Mixed types, missing values, a column with 120 categories, and a class of about 25%."""
    count = 500
    age, income, usage = rng.integers(18, 80, count), rng.lognormal(10, 0.5, count), rng.normal(50, 12, count)
    plan = rng.choice(["basic", "plus", "pro"], count)
    risk = (age - 50) / 25 - (usage - 50) / 15 + (plan == "basic") + rng.logistic(size=count)
    return pd.DataFrame(
        {
            "age": age,
            "income": np.where(rng.random(count) < 0.2, np.nan, income.round(2)),
            "usage": usage.round(3),
            "balance": rng.normal(1000, 300, count).round(2),
            "plan": plan,
            "city": [f"city{number}" for number in rng.integers(120, size=count)],
            "churn": (risk > 1.8).astype(int),
        }
    )


def _make_visits(rng: np.random.Generator) -> pd.DataFrame:
    """Six similar rows for each of 50 patients."""
    traits = rng.normal(size=(50, 4))
    status = np.where(traits[:, 0] + rng.normal(0, 1.5, 50) > 0, "ill", "well")
    frame = pd.DataFrame(traits.repeat(6, axis=0) + rng.normal(0, 0.2, (300, 4)), columns=list("abcd"))
    return frame.round(4).assign(patient=np.arange(50).repeat(6), status=status.repeat(6))


def _make_sales(rng: np.random.Generator) -> pd.DataFrame:
    """A daily series with an autocorrelated level."""
    level = np.convolve(rng.normal(size=329), 0.8 ** np.arange(30), mode="valid")
    price, visitors = rng.normal(10, 1, 300), rng.normal(100, 10, 300)
    frame = pd.DataFrame(
        {"price": price, "visitors": visitors, "sales": 50 + 2 * level - 3 * price + visitors / 5}
    )
    return frame.round(3).assign(date=pd.date_range("2024-01-01", periods=300))


def _make_reviews(rng: np.random.Generator) -> pd.DataFrame:
    """Texts of random words, of which a few depend on the label."""
    labels = rng.integers(2, size=240)
    words = [[*rng.integers(400, size=25), *rng.integers(3 * label, 12 + 3 * label, 2)] for label in labels]
    return pd.DataFrame({"text": [" ".join(f"w{word}" for word in row) for row in words], "liked": labels})


def write_datasets(directory: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    customers, sales = _make_customers(rng), _make_sales(rng)
    frames = {
        "genes": _make_genes(rng),
        "customers": customers,
        "customers_train": customers[:350],
        "customers_test": customers[350:],
        "customers_twice": pd.concat([customers, customers[:250]]),
        "visits": _make_visits(rng),
        "sales": sales,
        "sales_unsorted": sales.sample(frac=1, random_state=rng),
        "reviews": _make_reviews(rng),
    }
    for name, frame in frames.items():
        frame.to_csv(directory / f"{name}.csv", index=False)
