"""The modality of a script that logged its predictions without their inputs."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.io.inputs import Inputs
from traindeck.modalities.base import Modality, Preview


class MissingInputs(Modality):
    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError("This run logged its predictions without their inputs, so it can take no new ones.")

    read_file = read_table = read_values = build_form_fields = read_form = fit_preprocessor = _refuse
    recommend_recipes = _refuse

    def describe(self) -> str:
        return "examples"

    def is_example_file(self, name: str) -> bool:
        return True

    def build_preview(self, inputs: Inputs, index: int, length: int, attributions: Array | None = None) -> Preview:
        return Preview()

    def list_input_names(self, words: Sequence[str]) -> list[str]:
        return []

    def collect_values(self, inputs: Inputs) -> tuple[Array, Array | None]:
        return np.zeros(1), None
