"""Seeded classification tables of varied shape."""

import numpy as np
import pandas as pd


def _assign_classes(score, class_count, rng, noise):
    """Add `noise` to the standardized `score`, and bin it into equally frequent classes."""
    score = score / score.std() + rng.normal(0, noise, len(score))
    return np.searchsorted(np.quantile(score, np.arange(1, class_count) / class_count), score)


def make_table(kind, row_count, noise_column_count, *, class_count=2, noise=0.1, seed=0):
    """Return a DataFrame whose `label` depends on a few columns as `kind` says, beside columns of pure noise."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, row_count))
    code, sex = rng.integers(0, 60, row_count), rng.choice(["m", "f"], row_count)
    flags = {f"flag{index}": (rng.random(row_count) < 0.03).astype(int) for index in range(6)}
    is_missing = rng.random(row_count) < 0.3
    columns, score = {
        "linear": ({"a": a, "b": b, "c": c}, a - 2 * b + c),
        "wave": ({"a": a}, np.sin(5 * a)),
        "product": ({"a": a, "b": b}, np.sign(a * b) + 0.1 * a * b),
        "triple_product": ({"a": a, "b": b, "c": c}, np.sign((a + 0.3) * (b - 0.3) * (c + 0.3)) + 0.1 * a),
        "category_product": ({"sex": sex, "a": a}, np.where(sex == "m", a, -a)),
        "ring": ({"a": a, "b": b}, np.abs(np.hypot(a, b) - 1.2)),
        "rare_flags": ({"a": a} | flags, a + 4 * sum(flags.values())),
        "many_categories": (
            {"city": [f"city{city_index}" for city_index in code], "a": a},
            rng.normal(size=60)[code] + 0.3 * a,
        ),
        "category_slopes": (
            {"city": [f"city{city_index}" for city_index in code], "a": a},
            rng.normal(size=60)[code] * a,
        ),
        "missing_values": ({"a": np.where(is_missing, np.nan, a), "b": b}, np.where(is_missing, -2 * b, a + b)),
    }[kind]
    noise_columns = {f"noise{index}": rng.normal(size=row_count) for index in range(noise_column_count)}
    return pd.DataFrame(columns | noise_columns).assign(label=_assign_classes(score, class_count, rng, noise))
