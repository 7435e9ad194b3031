"""What a modality answers about itself is true, and is all that other code goes by."""

import ast

import numpy as np
import pytest
from samples import HOLDOUT, ROOT, make_customers, write_color_images, write_topic_texts
from scipy import sparse
from tabular import import_file

from traindeck.modalities import registry
from traindeck.modalities.base import MODALITY_SPECIFIC_SETTINGS
from traindeck.modalities.registry import MODALITY_NAMES, create_modality
from traindeck.recipes.plan import list_compatible_recipes, list_relevant_settings
from traindeck.recipes.recipe import load_built_in_recipes
from traindeck.recipes.settings import Settings

CONCRETE_CLASSES = {"ImageModality", "TextModality", "TabularModality"}


@pytest.fixture(scope="module", params=MODALITY_NAMES)
def dataset(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "rows":
        make_customers().to_csv(directory / "all.csv", index=False)
        return import_file(directory / "all.csv")
    {"pictures": write_color_images, "texts": write_topic_texts}[request.param](directory)
    return import_file(directory, **HOLDOUT)


def test_declared_properties_match_encoded_inputs(dataset):
    modality, inputs = create_modality(dataset.info), dataset.load_split("train").inputs
    preprocessor, compact = modality.fit_preprocessor(inputs, "tfidf")
    encoded = preprocessor.encode(inputs)
    assert ("convolutional" in modality.model_families) == (encoded.ndim == 4)
    assert modality.uses_setting("augmentation") == (encoded.ndim == 4)
    assert modality.may_encode_sparse() == bool(inputs.strings)
    assert modality.may_encode_sparse() or not sparse.issparse(encoded)
    assert modality.input_bit_depth == 8 * compact.dtype.itemsize
    assert modality.uses_setting("words") == (modality.extract_texts(inputs) is not None)
    assert sorted(modality.list_feature_columns()) == sorted(modality.permute_columns(inputs, np.arange(len(inputs))))


def test_extracted_texts_are_read_back_as_values(dataset):
    modality, inputs = create_modality(dataset.info), dataset.load_split("train").inputs[:3]
    if (texts := modality.extract_texts(inputs)) is None:
        assert modality.are_paths(["first.png", "second.csv"])
    else:
        assert not modality.are_paths(texts)
        assert modality.read_values(texts).strings == inputs.strings


def test_recommended_recipes_are_compatible(dataset):
    advice = create_modality(dataset.info).recommend_recipes()
    assert {advice.best, advice.network, advice.offline} <= set(list_compatible_recipes(dataset.info))
    assert load_built_in_recipes()[advice.offline].settings.model != "pretrained"


def test_specific_settings_exist():
    assert set(Settings.model_fields) >= MODALITY_SPECIFIC_SETTINGS


def test_modality_under_new_name_gets_same_recipes_and_settings(dataset, monkeypatch):
    monkeypatch.setitem(registry._CLASS_PATHS, "renamed", registry._CLASS_PATHS[dataset.info.modality])
    renamed, settings = dataset.info.model_copy(update={"modality": "renamed"}), load_built_in_recipes()["mlp"].settings
    assert list_compatible_recipes(renamed) == list_compatible_recipes(dataset.info)
    assert list_relevant_settings(settings, renamed) == list_relevant_settings(settings, dataset.info)


def find_modality_branches(source):
    """Return the lines of `source` that compare, match or look up a modality's name, or that name its class."""

    def is_name(node):
        return isinstance(node, ast.Constant) and node.value in MODALITY_NAMES

    def is_name_attribute(node):
        return isinstance(node, ast.Attribute) and node.attr == "modality"

    def is_branch(node):
        match node:
            case ast.Compare(left=left, comparators=[right], ops=[operator]):
                if isinstance(operator, ast.In | ast.NotIn):
                    return is_name_attribute(left) or any(map(is_name, getattr(right, "elts", ())))
                return is_name(left) or is_name(right)
            case ast.MatchValue(value=value):
                return is_name(value)
            case ast.Subscript(value=ast.Dict(), slice=key):
                return is_name_attribute(key)
            case ast.Call(func=ast.Attribute(value=value)):
                return is_name_attribute(value) and node.func.attr in ("startswith", "endswith")
            case ast.alias(name=name) | ast.Attribute(attr=name):
                return name in CONCRETE_CLASSES
        return False

    return [node.lineno for node in ast.walk(ast.parse(source)) if is_branch(node)]


@pytest.mark.parametrize(
    "source",
    [
        "kind = info.modality\nif 'rows' == kind: pass",
        "if kind in ('rows', 'texts'): pass",
        "if info.modality in SUPPORTED: pass",
        "match info.modality:\n case 'texts': pass",
        "count = {'pictures': 24}[info.modality]",
        "if info.modality.startswith('pic'): pass",
        "from traindeck.modalities.text.modality import TextModality",
    ],
)
def test_every_form_of_branch_is_detected(source):
    assert find_modality_branches(source)


def test_only_modalities_and_schema_inference_branch_on_modality():
    branches = [
        f"{file.relative_to(ROOT)}:{line}"
        for package in ("traindeck", "trainers", "app")
        for file in (ROOT / package).rglob("*.py")
        if {"modalities", "schema_inference"}.isdisjoint(file.relative_to(ROOT).parts)
        and "modalit" in (source := file.read_text("utf-8"))
        for line in find_modality_branches(source)
    ]
    assert branches == []
