"""Prints the near duplicates that cleanlab's Datalab finds in an .npz file's embeddings. It also checks outliers."""

import json
import sys

import numpy as np
from cleanlab import Datalab

saved = np.load(sys.argv[1])
lab = Datalab({"label": saved["labels"].tolist()}, label_name="label", verbosity=0)
lab.find_issues(features=saved["embeddings"], issue_types={"near_duplicate": {}, "outlier": {}})
duplicate_sets = enumerate(lab.get_info("near_duplicate")["near_duplicate_sets"])
print(json.dumps({"sets": [[index, *map(int, duplicates)] for index, duplicates in duplicate_sets if len(duplicates)]}))
