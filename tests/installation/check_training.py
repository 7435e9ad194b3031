"""Checks that an installed copy trains a network. .ci/check-install runs it."""

from pathlib import Path

from samples import ROOT

import traindeck

assert ROOT not in Path(traindeck.__file__).parents
assert traindeck.train("softmax").evaluate()["accuracy"] > 0.9
