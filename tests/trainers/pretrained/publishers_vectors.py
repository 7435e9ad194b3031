"""Writes publishers_vectors.npz with Hugging Face's own models. It runs in the benchmarks' environment for peers:

PYTHONPATH=tests:benchmarks/baselines .venv/peers/bin/python tests/trainers/pretrained/publishers_vectors.py
"""

from pathlib import Path

import numpy as np
import torch
from inputs import allow_torchvision
from tiny_encoders import IMAGE_SHAPES, TEXTS, draw_image

allow_torchvision()
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer  # noqa: E402

FOR_TEXTS = {
    "intfloat/e5-small-v2": ("query: ", 256),
    "sentence-transformers/all-MiniLM-L6-v2": ("", 256),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": ("", 128),
}


def encode_images(source):
    model, processor = AutoModel.from_pretrained(source), AutoImageProcessor.from_pretrained(source)
    for shape in IMAGE_SHAPES:
        pixels = processor(draw_image(*shape), do_resize=False, do_center_crop=False, return_tensors="pt")
        states = model(**pixels, output_hidden_states=True)
        taps = model.layernorm(states.hidden_states[8])[0], states.last_hidden_state[0]
        yield torch.cat([part for tokens in taps for part in (tokens[0], tokens[1:].mean(0))])


def encode_texts(source, prefix, max_tokens):
    model, tokenizer = AutoModel.from_pretrained(source), AutoTokenizer.from_pretrained(source)
    for text in TEXTS:
        tokens = tokenizer(prefix + text, truncation=True, max_length=max_tokens, return_tensors="pt")
        yield model(**tokens).last_hidden_state[0].mean(0)


with torch.inference_mode():
    made = {"facebook/dinov2-small": encode_images("facebook/dinov2-small")}
    made |= {source: encode_texts(source, *how) for source, how in FOR_TEXTS.items()}
    arrays = {Path(source).name: torch.stack(list(vectors)).half().numpy() for source, vectors in made.items()}
np.savez(Path(__file__).with_suffix(".npz"), **arrays)
