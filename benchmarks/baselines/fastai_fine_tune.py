"""Runs fastai's standard recipe for photos: fine_tune(3) of timm's ResNet-18 at 224 pixels."""

import json

from inputs import allow_torchvision, load_examples

allow_torchvision()
import pandas as pd  # noqa: E402
from fastai.vision.all import ImageDataLoaders, Resize, set_seed, vision_learner  # noqa: E402

examples = load_examples()
set_seed(examples["seed"])
rows = [(*example, name == "test") for name in ("train", "test") for example in examples[name]]
loaders = ImageDataLoaders.from_df(
    pd.DataFrame(rows, columns=["file", "label", "held_out"]),
    path="/",
    valid_col="held_out",
    item_tfms=Resize(224),
    bs=min(64, len(examples["train"])),
)
learner = vision_learner(loaders, "resnet18.a1_in1k")
test, loaders.valid = loaders.valid, loaders.valid.new(loaders.valid_ds.new_empty())  # evaluate only at the end
with learner.no_bar(), learner.no_logging():
    learner.fine_tune(3)
    print(json.dumps({"probabilities": learner.get_preds(dl=test)[0].tolist()}))
