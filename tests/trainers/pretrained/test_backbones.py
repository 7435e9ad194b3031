"""Checks the encoders and the head against independent implementations."""

import json
from pathlib import Path

import numpy as np
import pytest
import samples
import tiny_encoders
from safetensors.numpy import load_file, save_file
from sklearn.feature_extraction.text import TfidfVectorizer
from tiny_encoders import IMAGE_SHAPES, TEXTS, draw_image
from traindeck.trainers.neural.precision import has_fast_bfloat16
from traindeck.trainers.pretrained.backbones.backbone import get_backbone_type, group_by_token_count, map_batches
from traindeck.trainers.pretrained.head import convert_scores_to_logits, normalize_vectors
from traindeck.trainers.pretrained.head_training import HeadTrainingData, KernelFeatures, OutputLayers
from traindeck.trainers.pretrained.ngrams import NgramVectorizer
from traindeck.trainers.pretrained.tuned_blocks import BLOCK_SCOPE, OUTPUT_SCOPE, TunedBlocks

from traindeck.io import images
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.inputs import Inputs
from traindeck.recipes.downloads import WeightsUnavailableError, fetch_weights
from traindeck.recipes.encoders import PUBLISHED_ENCODERS
from traindeck.recipes.plan import TrainingPlan
from traindeck.recipes.recipe import load_recipe
from traindeck.recipes.weights import resolve_encoder
from traindeck.targets.multiclass import Multiclass

pytestmark = pytest.mark.slow


def load_backbone(encoder, precision="float32", **changes):
    record = resolve_encoder(str(encoder)).model_copy(update=changes)
    try:
        return get_backbone_type(record)(fetch_weights(record), precision)
    except WeightsUnavailableError as error:
        samples.skip_unless_ci(str(error))


def compute_cosine_similarities(first, second):
    return (first * second).sum(axis=-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)


@pytest.mark.parametrize("name", PUBLISHED_ENCODERS)
def test_vectors_match_reference_implementation(name):
    if PUBLISHED_ENCODERS[name].family == "dinov2":
        backbone = load_backbone(name, size=252)
        fitted = [
            images.letterbox_image(images.to_pillow_image(draw_image(*shape)), (252, 252, 3)) for shape in IMAGE_SHAPES
        ]
        inputs = Inputs(np.stack(fitted))
    else:
        backbone, inputs = load_backbone(name), Inputs.from_texts(make_string_array(TEXTS))
    reference_values = (
        np.load(Path(__file__).with_name("publishers_vectors.npz"))[name].astype(np.float32).reshape(-1, 384)
    )
    assert compute_cosine_similarities(backbone.encode(inputs).reshape(-1, 384), reference_values).min() > 0.9999
    assert backbone.depth == PUBLISHED_ENCODERS[name].blocks


def test_bfloat16_vectors_are_accurate_and_batch_independent():
    if not has_fast_bfloat16():
        pytest.skip("this machine has no bfloat16")
    backbone, texts = (
        load_backbone("all-MiniLM-L6-v2", "bfloat16"),
        Inputs.from_texts(make_string_array(TEXTS[:2] * 11)),
    )
    batched = backbone.encode(texts)
    reference_values = np.load(Path(__file__).with_name("publishers_vectors.npz"))["all-MiniLM-L6-v2"][:2].astype(
        np.float32
    )
    assert compute_cosine_similarities(batched[:2], reference_values).min() > 0.999
    assert batched == pytest.approx(
        np.tile([backbone.encode(texts[[index]])[0] for index in (0, 1)], (11, 1)), abs=1e-5
    )


def test_unfrozen_blocks_match_frozen_blocks_and_ignore_padding(tmp_path):
    backbone = load_backbone(tiny_encoders.write_image_encoder(tmp_path))
    tensors = {BLOCK_SCOPE.format(3) + name: x for name, x in backbone.read_block(2).items()} | {
        f"{OUTPUT_SCOPE}middle": 0.0
    }
    blocks, image = TunedBlocks(backbone, 2, tensors), draw_image(28, 42)
    tokens = np.pad(blocks.compute_frozen_tokens([image]), [(0, 0), (0, 5), (0, 0)], constant_values=3)
    tuned = np.asarray(blocks.compute_embeddings(tokens, np.arange(12)[None] >= 7))
    assert compute_cosine_similarities(tuned, backbone.encode_batch([image])[:, -tuned.shape[1] :]) == pytest.approx(
        1, abs=1e-6
    )


def test_portrait_and_landscape_images_share_a_batch(tmp_path):
    backbone = load_backbone(tiny_encoders.write_image_encoder(tmp_path))
    images = [draw_image(*shape) for shape in ((28, 42), (28, 28), (42, 28), (28, 42))]
    assert sorted(group_by_token_count(images, backbone.count_tokens)) == [[0, 3, 2], [1]]
    alone = np.concatenate([backbone.encode_batch([image]) for image in images])
    assert map_batches(backbone.encode_batch, images, backbone.count_tokens) == pytest.approx(alone, abs=1e-5)


def test_checkpoint_with_prefixed_gamma_and_beta_names_gives_the_same_vectors(tmp_path):
    standard, legacy = (
        tiny_encoders.write_text_encoder(tmp_path / "standard"),
        tiny_encoders.write_text_encoder(tmp_path / "legacy"),
    )
    renamed = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(standard / "model.safetensors").items()
    }
    save_file(renamed, legacy / "model.safetensors")
    texts = Inputs.from_texts(make_string_array(["the moon"]))
    assert np.array_equal(load_backbone(legacy).encode(texts), load_backbone(standard).encode(texts))


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda tokens: tokens[0]),
        ({"pooling_mode": "lasttoken"}, lambda tokens: tokens[-1]),
        ({"pooling_mode": "weightedmean"}, lambda tokens: np.average(tokens, axis=0, weights=[1, 2, 3, 4])),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_max_tokens": True},
            lambda tokens: np.r_[tokens.max(axis=0), tokens.sum(axis=0) / 2],
        ),
    ],
)
def test_encoder_directory_uses_its_own_pooling(tmp_path, config, pool):
    mean_record = resolve_encoder(str(tiny_encoders.write_text_encoder(tmp_path)))
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling" / "config.json").write_text(json.dumps(config))
    backbone, texts = load_backbone(tmp_path), Inputs.from_texts(make_string_array(["the moon"]))
    tokens = np.asarray(backbone.compute_pooling_tokens(backbone.prepare_examples(texts))[0])
    assert backbone.encode(texts)[0] == pytest.approx(pool(tokens[0]), abs=1e-5)
    padded, mask = np.pad(tokens, [(0, 0), (0, 2), (0, 0)], constant_values=9), np.float32([[1, 1, 1, 1, 0, 0]])
    assert np.asarray(backbone.pool(padded, mask))[0] == pytest.approx(pool(tokens[0]), abs=1e-5)
    assert backbone.weights.record.vector_key != mean_record.vector_key


def test_ngram_similarities_match_scikit_learn():
    rng, words = np.random.default_rng(0), ["moon", "mood", "a", "crème", "房间", "很好", "noon", "of"]
    texts = [" ".join(rng.choice(words, rng.integers(1, 9))) for _ in range(40)]
    actual = NgramVectorizer.fit(texts, 10**6).transform(texts)
    common = {"min_df": 2, "sublinear_tf": True}
    word_features = TfidfVectorizer(token_pattern=r"\S+", ngram_range=(1, 2), **common).fit_transform(texts)
    character_features = TfidfVectorizer(analyzer="char", ngram_range=(1, 5), **common).fit_transform(
        f" {t} " for t in texts
    )
    assert (actual @ actual.T).toarray() == pytest.approx(
        (word_features @ word_features.T + character_features @ character_features.T).toarray(), abs=1e-5
    )


def test_blank_texts_have_expected_ngram_shape():
    ngrams = NgramVectorizer.fit(["?", "..."], 100)
    assert ngrams.transform(["", " "]).shape == (2, len(ngrams.hashes))


def test_full_batch_step_equals_weighted_kernel_ridge():
    from sklearn.kernel_ridge import KernelRidge

    rng = np.random.default_rng(0)
    vectors, labels = rng.normal(size=(70, 32)).astype(np.float32), rng.integers(0, 3, 60)
    sample_weights = np.stack([rng.uniform(0.2, 5, 60), np.arange(60) % 3 > 0])
    settings = load_recipe("pretrained").with_changes({"learning_rate": 2, "epochs": 1}).settings
    kernel_features = KernelFeatures(vectors[:60], np.arange(60), 16)
    outputs = OutputLayers(
        HeadTrainingData(TrainingPlan(settings, 60), kernel_features, None, labels, Multiclass(tuple("abc"))),
        sample_weights,
    )
    outputs.train_step(0)
    x = np.asarray(normalize_vectors(vectors, kernel_features.mean_vector, 16))
    for layer, weights in enumerate(sample_weights):
        prior = np.average(np.eye(3)[labels], axis=0, weights=weights)
        reference_model = KernelRidge(0.5, kernel="rbf", gamma=0.75).fit(x[:60], np.eye(3)[labels] - prior, weights)
        expected = np.asarray(convert_scores_to_logits((reference_model.predict(x[60:]) + prior).astype(np.float32)))
        assert np.asarray(outputs.build_head(layer).compute_outputs(vectors[60:])) == pytest.approx(expected, abs=0.03)
