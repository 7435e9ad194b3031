"""Loads a bundle's model and runs its command line. The rest of a bundle is code that Traindeck itself runs."""

import json
import os
import runpy
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from traindeck.core.errors import UserError, describe_error
from traindeck.core.frozen_model import FrozenModel
from traindeck.inference.input_validation import iter_validated_batches
from traindeck.inference.prediction_rows import format_predictions
from traindeck.modalities.registry import create_modality
from traindeck.modalities.schema import Schema
from traindeck.targets.calibrator import Calibrator
from traindeck.targets.model_outputs import OutputKind
from traindeck.targets.threshold import Threshold

from ..predictor import Predictor, SavedModel

MANIFEST_FILE, PREPROCESSOR_FILE, MODEL_SOURCE_FILE = "bundle.json", "encoder.json", "model.py"


class BundleManifest(FrozenModel):
    run: str
    traindeck: str
    predictor: tuple[str, str]
    """The names of its module and its class."""
    data: Schema
    outputs: OutputKind | None
    calibrator: Calibrator
    thresholds: tuple[Threshold, ...]


class BundledModel:
    def __init__(self, directory: Path) -> None:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        self.manifest = manifest = BundleManifest.model_validate_json((directory / MANIFEST_FILE).read_bytes())
        self._modality = create_modality(manifest.data)
        preprocessor = self._modality.preprocessor_type.model_validate_json(
            (directory / PREPROCESSOR_FILE).read_bytes()
        )
        custom_objects = (
            runpy.run_path(str(directory / MODEL_SOURCE_FILE), run_name="own_model")
            if (directory / MODEL_SOURCE_FILE).exists()
            else None
        )
        predictor_type = getattr(import_module(manifest.predictor[0]), manifest.predictor[1])
        self._predictor: Predictor = predictor_type(
            SavedModel(directory, manifest.data, preprocessor, manifest.calibrator, manifest.outputs, custom_objects)
        )

    def predict(self, inputs: Any, *, allow_unknown: bool = False) -> list[dict[str, Any]]:
        """Predict `inputs`, in any form that `Run.predict` takes, and return the rows of `predict --json`."""
        rows, manifest, predictor = [], self.manifest, self._predictor
        preprocessor, warn = predictor.saved_model.preprocessor, partial(print, file=sys.stderr)
        for batch in iter_validated_batches(
            self._modality, lambda: preprocessor, inputs, warn, allow_unknown=allow_unknown
        ):
            scores, is_recognized = predictor.predict_scores(batch.inputs), predictor.has_known_features(batch.inputs)
            rows += format_predictions(
                batch.names, predictor.target, scores, is_recognized, manifest.calibrator, manifest.thresholds
            )
        return rows


def main(directory: Path) -> None:
    """Print predictions as JSON for the paths in `sys.argv`, with the bundle in `directory`."""
    paths = [Path(argument) for argument in sys.argv[1:] if argument != "--allow-unknown"]
    try:
        if not paths:
            raise UserError("Give the input files: python predict.py [--allow-unknown] FILE_OR_DIRECTORY...")
        print(json.dumps(BundledModel(directory).predict(paths, allow_unknown="--allow-unknown" in sys.argv), indent=1))
    except (UserError, OSError) as error:
        print(f"Error: {describe_error(error)}", file=sys.stderr)
        sys.exit(2)
