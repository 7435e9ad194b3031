"""Writes a bundle: a model's files, and copies of the packages that Traindeck predicts with."""

import shutil
from pathlib import Path

from traindeck.core.permissions import restrict_permissions, restrict_tree_permissions
from traindeck.core.version import VERSION
from traindeck.modalities.schema import Schema
from traindeck.runs.run_snapshot import RunSnapshot

from ..model_queries import load_model
from . import standalone
from .contents import list_requirements, list_source_files


def write_bundle(path: str, output: str, trusted: bool) -> None:
    """Fill the staging directory `output` with a bundle of the run at `path`.

    The caller removes the directory if this process fails or is killed.
    """
    run, target = RunSnapshot.read(Path(path)), Path(output)
    predictor = load_model(path, trusted).predictor
    schema, predictor_type = run.get_input_modality().schema, type(predictor)
    manifest = standalone.BundleManifest(
        run=run.id,
        traindeck=VERSION,
        predictor=(predictor_type.__module__, predictor_type.__name__),
        data=Schema(**{key: getattr(schema, key) for key in Schema.model_fields}),
        outputs=predictor.saved_model.output_kind,
        calibrator=run.record.calibrator,
        thresholds=run.annotations.thresholds,
    )
    copies = {file.name: file for file in run.directory.list_model_files()} | predictor.list_bundle_files()
    copies |= list_source_files(predictor.family) | {"predict.py": Path(__file__).parent / "assets" / "predict.py.txt"}
    if trusted and run.directory.model_source_file.exists():
        copies[standalone.MODEL_SOURCE_FILE] = run.directory.model_source_file
    for name, file in copies.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target / name)
        restrict_permissions([target / name], [file])
    texts = {
        "traindeck/__init__.py": f'"""What this model needs of Traindeck {VERSION}. MIT licence."""\n',
        standalone.MANIFEST_FILE: manifest.model_dump_json(indent=1),
        standalone.PREPROCESSOR_FILE: predictor.saved_model.preprocessor.model_dump_json(),
        "requirements.txt": "".join(f"{line}\n" for line in list_requirements(predictor.family, schema.modality)),
    }
    for name, text in texts.items():
        (target / name).write_text(text, encoding="utf-8")
    restrict_tree_permissions(target, [run.path])
