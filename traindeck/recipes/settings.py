"""Every setting, defined once. The CLI, the form, the record and the reference page all read these fields."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from traindeck.core.errors import UserError
from traindeck.core.options import Fraction, Seed
from traindeck.modalities.options import DataOptions
from traindeck.recipes import encoders
from traindeck.targets.metric_definitions import METRICS

MODELS = ("dense", "conv", "fast_conv", "deep_conv", "pretrained", "trees", "arithmetic")
_RANKING_METRICS = tuple(name for name, metric in METRICS.items() if metric.can_rank)


def _parse_sizes(value: Any) -> Any:
    """Split a string of layer sizes into a list, and wrap a single integer in one."""
    if isinstance(value, str):
        return [] if value.lower() == "none" else re.findall(r"[^\s,x\[\]()]+", value)
    return [value] if isinstance(value, int) else value


Sizes = Annotated[
    tuple[Annotated[int, Field(ge=1, le=16384)], ...], BeforeValidator(_parse_sizes), Field(max_length=50)
]
Count = Annotated[int, Field(ge=1, le=100_000_000)]


class Settings(DataOptions):
    model: str = Field(
        "dense",
        examples=list(MODELS),
        title=f"{', '.join(MODELS)}, or FILE.py:FUNCTION",
        description="The name of a built-in model, or FILE.py:FUNCTION for a function that builds a Keras model.",
    )
    hidden: Sizes = Field((), description="Sizes of the hidden dense layers.")
    filters: Sizes = Field((), description="Number of output channels of each convolution.")
    activation: Literal["relu", "sigmoid", "tanh"] = Field("relu", description="Activation of the hidden layers.")
    init: Literal["glorot", "he", "normal", "truncated_normal", "zeros"] = Field(
        "glorot", description="Initializer of the weights."
    )
    weight_std: float = Field(
        1.0, gt=0, description="Standard deviation of the initial weights, if init is normal or truncated_normal."
    )
    bias_std: float = Field(
        0.0, ge=0, description="Standard deviation of the initial biases. With 0 they are all zero."
    )
    dropout: Fraction = Field(0.0, description="Fraction of the last layer's inputs that are dropped during training.")
    leaves: Annotated[int, Field(ge=2, le=4096)] | None = Field(
        None, description="Maximum number of leaves in a tree. By default 16 to 63, depending on the row count."
    )
    encoder: Annotated[str, AfterValidator(encoders.parse_encoder_setting)] = Field(
        "auto",
        examples=["auto", *encoders.PUBLISHED_ENCODERS],
        title=(
            f"auto, an existing directory, or one of {', '.join(encoders.PUBLISHED_ENCODERS)}, "
            "or two of those joined by +"
        ),
        description="The pretrained model that encodes examples as vectors. auto chooses by modality and language.",
    )
    encoder_size: Annotated[int, Field(ge=14, le=1024)] | None = Field(
        None, description="The encoder's input size: an image's side in pixels, or a text's maximum token count."
    )
    unfreeze: int = Field(
        0, ge=0, le=100, description="Number of the encoder's last blocks to fine-tune after training the head."
    )
    unfreeze_epochs: Count = Field(3, description="Number of epochs of fine-tuning.")
    unfreeze_learning_rate: float = Field(3e-5, gt=0, description="Peak learning rate of fine-tuning.")
    words: Literal["counts", "tfidf"] = Field(
        "counts", description="Weighting of the bag of words that represents a text."
    )

    loss: Literal["cross_entropy", "binary_cross_entropy", "squared_error", "hinge"] = Field(
        "cross_entropy",
        description="A network's loss. A number needs squared_error, and tags cannot use cross_entropy.",
    )
    metric: Literal[_RANKING_METRICS] | None = Field(  # type: ignore[valid-type]
        None,
        description="The run's primary metric. By default rmse for a number, f1 for tags, and accuracy for classes, "
        "or average_precision if one class has over 80%.",
    )
    class_weight: Literal["none", "balanced"] = Field(
        "none",
        description="balanced gives each class the same total weight. Probabilities then assume even classes.",
    )
    calibrate: bool = Field(
        False, description="Calibrate the probabilities on held-out data. The predicted classes do not change."
    )
    label_smoothing: Fraction = Field(
        0.0, description="Fraction of each label's probability that is spread over all classes."
    )
    optimizer: Literal["sgd", "momentum", "adam", "adamw", "rmsprop", "adagrad"] = Field(
        "sgd", description="The optimization algorithm."
    )
    learning_rate: float = Field(0.5, gt=0, description="Peak learning rate of the schedule.")
    momentum: Fraction = Field(
        0.9, description="Decay rate of the gradient's moving average, for momentum, adam and adamw."
    )
    beta2: Fraction = Field(
        0.999, description="Decay rate of the squared gradient's moving average, for adam, adamw and rmsprop."
    )
    weight_decay: float = Field(
        0.0,
        ge=0,
        description="Strength of weight decay: decoupled for adamw, and an L2 penalty for the other optimizers.",
    )
    schedule: Literal["constant", "linear", "cosine"] = Field(
        "constant", description="How the learning rate decays after the warmup."
    )
    warmup: Fraction = Field(0.0, description="Fraction of the steps over which the learning rate rises from zero.")
    batch_size: Count | Literal["all"] = Field(100, description="Number of examples in each step.")
    hardest: float = Field(
        1.0,
        gt=0,
        le=1,
        description="Fraction of each image batch to train on: the highest losses, once fewer are misclassified.",
    )
    epochs: Count | None = Field(None, description="Number of passes over the train split. Replaces steps.")
    steps: Count | None = Field(None, description="Number of weight updates. Replaces epochs.")
    min_steps: Count | None = Field(
        None,
        description="Minimum number of steps, reached by adding epochs. Setting epochs or steps clears it.",
    )
    patience: Count | None = Field(
        None, description="Stop after this many validations without a lower loss, and keep the best step."
    )
    augmentation: float = Field(
        0.0, ge=0, le=3, description="Strength of the random rotation, zoom and shift of images. 1 suits digits."
    )
    mirror: bool = Field(False, description="Flip images horizontally at random. Unsuitable for digits and letters.")
    corrections: bool = Field(
        False, description="Relabel and drop examples according to the marks in the log directory."
    )
    seed: Seed = Field(0, description="Seed of the weights, the order of examples, dropout and augmentation.")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "float32", description="Floating-point type of training. auto uses bfloat16 if the hardware supports it."
    )

    histogram_interval: Annotated[int, Field(ge=0)] | None = Field(
        None, description="Steps between histograms; 0 for none. By default a tenth of the run."
    )
    validation_interval: Count | None = Field(
        None, description="Steps between validations. By default one epoch, adjusted to give 4 to 100 validations."
    )
    checkpoint_seconds: float = Field(30.0, gt=0, description="Seconds between checkpoints.")

    @field_validator("model")
    @classmethod
    def _validate_model(cls, model: str) -> str:
        if model in MODELS:
            return model
        if not (match := re.fullmatch(r"(.+\.py):(\w+)", model)):
            raise ValueError(model)
        return f"{Path(match[1]).expanduser().absolute()}:{match[2]}"

    @classmethod
    def normalize_value(cls, key: str, value: Any) -> Any:
        if (
            key in ("hidden", "filters")
            and isinstance(value, str)
            and re.search(r"(?<!\d)(0\d\d|1,\d{3})(?!\d)", value)
        ):
            raise UserError(
                f"In {key}, '{value}' could be one size or two, since a comma starts the next layer. "
                "Write one size as 1024, and two as 1x24."
            )
        return super().normalize_value(key, value)

    @property
    def custom_model(self) -> tuple[Path, str] | None:
        """The file and function name that build the user's model, or None for a built-in one."""
        file, _, function = self.model.rpartition(":")
        return (Path(file), function) if file else None

    def with_changes(self, changes: Mapping[str, Any]) -> Settings:
        """Return a validated copy with `changes` applied.

        Setting `epochs` or `steps` clears the other duration settings.
        """
        normalized_changes = {normalize_setting_name(key): value for key, value in changes.items()}
        duration_keys = [
            key for key in ("epochs", "steps") if self.normalize_value(key, normalized_changes.get(key)) is not None
        ]
        if len(duration_keys) == 2:
            raise UserError("Set epochs or steps, not both: each says how long the run is.")
        cleared = dict.fromkeys(("epochs", "steps", "min_steps")) if duration_keys else {}
        settings = Settings.parse(self.model_dump() | cleared | normalized_changes)
        if settings.epochs is None and settings.steps is None:
            raise UserError("Set epochs or steps: one of them says how long the run is.")
        return settings


def is_custom_model(model: object) -> bool:
    """Return whether the value of the setting `model`, validated or not, names a function in the user's file."""
    return ".py:" in str(model)


def normalize_setting_name(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def parse_pairs(pairs: list[str] | None, option: str = "--set") -> dict[str, str]:
    """Parse the repeated KEY=VALUE arguments of `option` into a dict."""
    parsed = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UserError(f"{option} takes KEY=VALUE, and '{pair}' has no '='.")
        if key.strip() in parsed and option in ("--grid", "--search"):
            raise UserError(f"{option} has {key.strip()} twice. Put all of its values in one.")
        parsed[key.strip()] = value
    return parsed
