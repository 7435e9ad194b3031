"""Trains AutoGluon on DIRECTORY/train.csv, and predicts DIRECTORY/test.csv. Its arguments: DIRECTORY TARGET_TYPE."""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor

train, test = (pd.read_csv(Path(sys.argv[1], f"{name}.csv")) for name in ("train", "test"))
is_regression = sys.argv[2] == "regression"
options = {"problem_type": "regression"} if is_regression else {"eval_metric": "log_loss"}
with tempfile.TemporaryDirectory() as directory:
    predictor = TabularPredictor("label", path=f"{directory}/models", verbosity=0, **options)
    predictor.fit(train, presets="medium_quality", excluded_model_types=["NN_TORCH", "FASTAI"])
    if is_regression:
        print(json.dumps({"values": predictor.predict(test).tolist()}))
    else:
        print(json.dumps({"probabilities": predictor.predict_proba(test).sort_index(axis=1).to_numpy().tolist()}))
