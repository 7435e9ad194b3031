"""Small encoders with random weights, in Hugging Face's directory layout, and inputs for the real encoders."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH, BLOCK_COUNT = 16, 3
_COMMON = {"hidden_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": BLOCK_COUNT, "layer_norm_eps": 1e-6}
IMAGE_SHAPES = [(252, 252), (168, 252)]
TEXTS = [
    "My card still has not arrived, and it's been two weeks!",
    "房间很干净，但是早餐不太好吃。",  # noqa: RUF001
    "Das Café war überfüllt. " * 80,
]


def draw_image(height, width):
    """Return an RGB image of waves and a disc, with no black border."""
    rows, columns = np.mgrid[:height, :width]
    waves = np.stack([np.sin(rows / 9), np.cos(columns / 5), np.sin((rows + columns) / 23)], axis=2)
    disc = np.hypot(rows - 60, columns - 90) < 40
    return np.where(disc[..., None], (230, 40, 60), 128 + 100 * waves).astype(np.uint8)


def _write_encoder(directory, config, dense, norms, other_tensors, seed):
    """Write a config and random weights. Layer names in `dense` and `norms` have {} for the block index."""
    rng, tensors = np.random.default_rng(seed), {}
    for block_index in range(BLOCK_COUNT):
        for name, (outputs, inputs) in dense.items():
            tensors[f"{name.format(block_index)}.weight"] = rng.normal(0, 0.5 * inputs**-0.5, (outputs, inputs))
            tensors[f"{name.format(block_index)}.bias"] = rng.normal(0, 0.02, outputs)
        for name in norms:
            tensors |= {
                f"{name.format(block_index)}.weight": np.ones(WIDTH),
                f"{name.format(block_index)}.bias": np.zeros(WIDTH),
            }
        tensors |= {
            name.format(block_index): rng.normal(0, *std_and_shape) for name, std_and_shape in other_tensors.items()
        }
    Path(directory).mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.astype(np.float32) for name, tensor in tensors.items()}, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(_COMMON | config))
    return directory


def _get_dense_layer_shapes(attention, expand, contract):
    layers = dict.fromkeys((f"attention.{attention}.{name}" for name in ("query", "key", "value")), (WIDTH, WIDTH))
    layers |= {"attention.output.dense": (WIDTH, WIDTH), expand: (2 * WIDTH, WIDTH), contract: (WIDTH, 2 * WIDTH)}
    return {f"encoder.layer.{{}}.{name}": shape for name, shape in layers.items()}


def write_image_encoder(directory, seed=0):
    other_tensors = {
        "embeddings.cls_token": (0.1, (1, 1, WIDTH)),
        "embeddings.position_embeddings": (0.1, (1, 17, WIDTH)),
        "embeddings.patch_embeddings.projection.weight": (0.04, (WIDTH, 3, 14, 14)),
        "embeddings.patch_embeddings.projection.bias": (0.1, WIDTH),
        "encoder.layer.{}.layer_scale1.lambda1": (1, WIDTH),
        "encoder.layer.{}.layer_scale2.lambda1": (1, WIDTH),
    }
    norms = "encoder.layer.{}.norm1", "encoder.layer.{}.norm2", "layernorm"
    config = {"model_type": "dinov2", "patch_size": 14}
    return _write_encoder(
        directory, config, _get_dense_layer_shapes("attention", "mlp.fc1", "mlp.fc2"), norms, other_tensors, seed
    )


def write_text_encoder(directory, seed=0):
    words = "[UNK] [CLS] [SEP] orbit rocket moon launch goal match pitch season the a of and"
    vocabulary = {word: index for index, word in enumerate(words.split())}
    other_tensors = {
        "embeddings.word_embeddings.weight": (1, (len(vocabulary), WIDTH)),
        "embeddings.position_embeddings.weight": (0.1, (32, WIDTH)),
        "embeddings.token_type_embeddings.weight": (0.1, (2, WIDTH)),
    }
    norms = "encoder.layer.{}.attention.output.LayerNorm", "encoder.layer.{}.output.LayerNorm", "embeddings.LayerNorm"
    _write_encoder(
        directory,
        {"model_type": "bert"},
        _get_dense_layer_shapes("self", "intermediate.dense", "output.dense"),
        norms,
        other_tensors,
        seed,
    )
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    return directory
