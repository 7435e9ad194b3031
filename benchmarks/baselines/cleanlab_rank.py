"""Prints cleanlab's 100 most suspect examples, by three methods, for each set of labels in an .npz file."""

import json
import sys

import numpy as np
from cleanlab.rank import get_label_quality_scores

saved = np.load(sys.argv[1])
rankings = {
    method: [
        np.argsort(get_label_quality_scores(labels, saved["probabilities"], method=method), kind="stable")[
            :100
        ].tolist()
        for labels in saved["labels"]
    ]
    for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
}
print(json.dumps({"rankings": rankings}))
