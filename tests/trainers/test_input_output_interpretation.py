"""What was known at training time is never worked out again from a few values."""

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from samples import make_customers, write_color_images

import traindeck
from traindeck import UserError
from traindeck.datasets.loading import load_dataset
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.inputs import Inputs
from traindeck.modalities.text.bag_of_words import BagOfWordsPreprocessor
from traindeck.runs.run_snapshot import RunSnapshot

RANDOM = np.random.default_rng(0)
ROWS, SIDES = RANDOM.normal(size=(60, 2)).astype(np.float32), np.arange(60) % 2


def to_probability_matrix(predictions):
    return np.array([list(row.values()) for row in predictions.probabilities])


@pytest.mark.slow
@pytest.mark.parametrize(("width", "last"), [(1, None), (1, "sigmoid"), (2, "sigmoid")])
def test_callback_infers_output_kind_from_model(tmp_path, width, last):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(width, last)])
    model.set_weights(
        [np.full((2, width), 0.05) * np.arange(1, width + 1), np.full(width, 0.5)]
    )  # logits within 0 and 1
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.fit(
        ROWS, np.zeros((60, width)), callbacks=[traindeck.KerasCallback((ROWS, SIDES), logdir=tmp_path)], verbose=0
    )
    outputs = np.asarray(model(ROWS) if last else keras.ops.sigmoid(model(ROWS)))
    expected = outputs[:, -1] / (outputs.sum(axis=1) if width > 1 else 1)
    run = traindeck.open_run("latest", tmp_path)
    assert run.probabilities()["1"].to_numpy() == pytest.approx(expected, abs=1e-5)
    assert [to_probability_matrix(run.predict(row))[0, 1] for row in ROWS[:5]] == pytest.approx(expected[:5], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["Dense(2, 'sigmoid')", "Dense(1)"])
def test_custom_model_may_output_sigmoids_or_one_logit(train, tmp_path, layer):
    model = f"keras.Sequential([keras.Input(shape), keras.layers.{layer}])"
    (tmp_path / "mine.py").write_text(f"import keras\ndef build(shape, classes):\n    return {model}")
    run = train("softmax", data=(ROWS + 6 * SIDES[:, None], SIDES), steps=200, model=f"{tmp_path}/mine.py:build")
    predictions = run.predict([[-1, -1], [7, 7]])
    assert predictions.predicted.tolist() == ["0", "1"] and predictions.confidence.min() > 0.95
    assert len(run.explain(0).similar) == 6


def test_tracked_run_infers_output_kind_and_pixel_range_once(tmp_path):
    bright, labels = RANDOM.uniform(0, 200, (8, 6, 6)), np.arange(8) % 2
    with traindeck.start_run(logdir=tmp_path) as run:
        run.log_predictions("validation", bright, labels, np.linspace(-3, 3, 8))
        run.log_predictions("test", bright / 250, labels, np.full(8, 0.25))
        with pytest.raises(UserError, match="no images"):
            run.log_predictions("train", np.zeros((8, 3)), labels, np.zeros(8))
    saved = RunSnapshot.read(run.path)
    assert saved.load_predictions("test").scores[0, 1] == pytest.approx(1 / (1 + np.exp(-0.25)))
    assert saved.load_dataset().load_split("test").inputs.array.max() == 1 and saved.load_preprocessor().white == 255


def test_tracked_run_accepts_explicit_output_kind_and_pixel_range(tmp_path):
    with traindeck.start_run(logdir=tmp_path) as run:
        with pytest.raises(UserError, match="cannot be softmax"):
            run.log_predictions("test", None, [0, 1], [[0, 3], [1, 0]], outputs="softmax")
        run.log_predictions("test", np.ones((2, 4, 4)), [0, 1], np.eye(2), outputs="Logits", pixel_range=(0, 5))
    saved = RunSnapshot.read(run.path)
    assert saved.load_predictions().scores.max(axis=1) == pytest.approx([np.e / (1 + np.e)] * 2)
    assert saved.load_dataset().load_split("test").inputs.array.max() == 51


@pytest.mark.parametrize("white", [16, 255, 4000])
def test_dark_array_uses_training_pixel_range(train, white):
    images = (RANDOM.uniform(0, 0.05, (60, 6, 6)) + 0.9 * SIDES[:, None, None]) * white
    run = train("softmax", data=(images, SIDES), steps=60)
    assert run.predict(images[0]).predicted[0] == "0" and run.predict(images[:2]).predicted.tolist() == ["0", "1"]
    assert to_probability_matrix(run.predict(images[0]))[0] == pytest.approx(
        to_probability_matrix(run.predict(images))[0], abs=1e-6
    )
    with pytest.raises(UserError, match="Scale them as the training data was"):
        run.predict(images * 100)


def test_series_are_treated_as_numeric_rows(train):
    series = RANDOM.normal(size=(200, 20, 2)) * [1000, 0.01]
    series[100:, :, 1] += 0.02
    run = train("softmax", data=(series, np.arange(200) // 100), steps=50)
    assert run.evaluate()["accuracy"] > 0.95 and run.predict(series[-1]).predicted.tolist() == ["1"]


@pytest.fixture(scope="module")
def churn(train):
    return train("softmax", data=make_customers(300), steps=100, weight_decay=0.05)


def test_mixed_table_is_learned_and_attributed_to_columns(churn):
    columns = RunSnapshot.read(churn.path).get_modality().list_input_names([])
    assert churn.evaluate()["accuracy"] > 0.85 and columns[np.abs(churn.explain(0).influence).argmax()] == "plan"


def test_columns_match_by_name_and_new_category_is_accepted(churn):
    rows = make_customers(4, seed=1)
    expected = to_probability_matrix(churn.predict(rows))
    uppercase_rows = rows[rows.columns[::-1]].assign(plan=rows.plan.str.upper()).rename(columns=str.title)
    assert to_probability_matrix(churn.predict(uppercase_rows)) == pytest.approx(expected)
    assert to_probability_matrix(churn.predict(rows.iloc[0].to_dict())) == pytest.approx(expected[:1], abs=1e-6)
    assert np.isfinite(to_probability_matrix(churn.predict(rows.assign(plan="weekly", age=None)))).all()
    with pytest.raises(UserError, match=r"lacks columns that the model needs: age\. It has: .*age_years"):
        churn.predict(rows.rename(columns={"age": "age_years"}))


@pytest.mark.parametrize(
    ("good", "bad", "letters", "space"),
    [
        ("喜欢", "讨厌", "的一是在不了有和人这", ""),
        ("ดีมาก", "แย่มาก", "กขคงจฉชซ", ""),
        ("अच्छी", "बुरी", "कखगघ", " "),
        ("좋아요", "싫어요", "가나다라마", ""),
    ],
)
@pytest.mark.parametrize("weighting", ["counts", "tfidf"])
def test_tokenization_handles_every_script(good, bad, letters, space, weighting):
    from sklearn.linear_model import LogisticRegression

    texts = [
        space.join(["".join(RANDOM.choice(list(letters), 6)), (good, bad)[topic_word], RANDOM.choice(list(letters))])
        for topic_word in SIDES
    ]
    encoder, vectors = BagOfWordsPreprocessor.fit(texts[:40], weighting, "scripts")
    assert (
        LogisticRegression(C=100)
        .fit(vectors, SIDES[:40])
        .score(encoder.encode(Inputs.from_texts(make_string_array(texts[40:]))), SIDES[40:])
        == 1
    )


def test_tfidf_matches_scikit_learn():
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = ["The owl, the wren.", "An owl hunts; an owl sleeps", "wren song"]
    encoder, vectors = BagOfWordsPreprocessor.fit(texts, "tfidf", "scripts")
    expected = TfidfVectorizer(sublinear_tf=True, vocabulary=encoder.vocabulary).fit_transform(
        [f"{text} {text}" for text in texts]
    )
    assert vectors.toarray() == pytest.approx(expected.toarray(), abs=1e-6)


def test_text_without_known_words_warns(topics):
    warnings = topics.predict(["the rocket", "zebra 斑马"]).warning
    assert pd.isna(warnings[0]) and "Nothing in it was seen" in warnings[1]


def test_comparison_uses_shared_held_out_examples(train, tmp_path):
    write_color_images(tmp_path, 40)
    first = train("softmax", data=tmp_path, image_size=4, steps=5)
    held_out = RunSnapshot.read(first.path).load_dataset().load_split("validation")
    moved = next(name for index in range(len(held_out)) if (name := held_out.get_name(index)).startswith("red"))
    (tmp_path / moved).rename(tmp_path / "blue/moved.png")
    compared = traindeck.compare(first, train("softmax", data=tmp_path, image_size=5, steps=5))
    assert 16 <= compared["shared"] <= 18 and compared["fixed"] is not None


@pytest.mark.slow
@pytest.mark.parametrize("rotation", [0, 12])
def test_digit_is_located_on_paper_against_background(quick, rotation):
    digits, photos = load_dataset("mnist").load_split("test"), []
    for pixels in digits.inputs.array[:20, ..., 0]:
        paper = Image.new("L", (300, 380), 205)
        paper.paste(40, (80, 110), Image.fromarray(pixels).resize((150, 150), Image.Resampling.BICUBIC))
        desk = Image.fromarray(RANDOM.normal(75, 12, (480, 640)).clip(0, 255).astype(np.uint8))
        ImageDraw.Draw(desk).line([(0, 400), (640, 440)], 30, 6)
        desk.paste(
            paper.rotate(rotation, expand=True), (60, 30), Image.new("L", paper.size, 255).rotate(rotation, expand=True)
        )
        photos.append(desk)
    assert (quick.predict(photos).predicted.astype(int) == digits.labels[:20]).sum() >= 18
