"""The base class of settings. A field defines a setting's validation, its form widget and its description."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from traindeck.core.errors import UserError, make_unknown_name_error


def _parse_names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.strip("[]").split(",") if name.strip()]
    if isinstance(value, Mapping):
        return [f"{key}:{item}" for key, item in value.items()]
    return [str(name) for name in value] if isinstance(value, list | tuple) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_parse_names)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, le=2**31 - 1)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, typed or as text. Raises `UserError` naming the first invalid one and what it allows."""
        for key in values.keys() - cls.model_fields.keys():
            raise make_unknown_name_error("setting", key, cls.model_fields)
        try:
            return cls(**{key: cls.normalize_value(key, value) for key, value in values.items()})
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            raise UserError(
                f"The setting {key} cannot be '{values[key]}'. It allows {cls.describe_allowed_values(key)}."
            ) from None

    @classmethod
    def normalize_value(cls, key: str, value: Any) -> Any:
        """Convert 'none' to None, a choice in any letter case to its spelling, and NumPy values to Python's."""
        if hasattr(value, "tolist"):
            return value.tolist()
        if value is None and "none" in cls.get_choices(key):
            return "none"
        if not isinstance(value, str):
            return value
        lowercase = value.strip().lower()
        if lowercase in ("", "none", "null") and cls.model_fields[key].default is None:
            return None
        valid_choices = (*cls.get_choices(key), *(form.get("const") for form in _get_type_schemas(cls, key)))
        return lowercase if lowercase in valid_choices else value.strip()

    @classmethod
    def get_choices(cls, key: str) -> tuple[str, ...]:
        """Return the setting's enumerated values, and those that its `examples` suggest."""
        suggested = cls.model_fields[key].examples or ()
        return (*suggested, *(choice for form in _get_type_schemas(cls, key) for choice in form.get("enum", ())))

    @classmethod
    def describe_allowed_values(cls, key: str) -> str:
        """Say in words what a setting allows: its field's `title`, or else a description of its type."""
        return cls.model_fields[key].title or ", or ".join(
            _describe_type_schema(form) for form in _get_type_schemas(cls, key)
        )


@cache
def _get_json_schemas(options: type[Options]) -> dict[str, Any]:
    return dict(options.model_json_schema()["properties"])


def _get_type_schemas(options: type[Options], key: str) -> list[dict[str, Any]]:
    schema = _get_json_schemas(options)[key]
    return list(schema.get("anyOf", [schema]))


def _describe_type_schema(schema: dict[str, Any]) -> str:
    if "enum" in schema or "const" in schema:
        return ", ".join(schema.get("enum") or [schema["const"]])
    if schema["type"] == "array":
        return f"a list with commas, each {_describe_type_schema(schema['items'])}"
    noun = {"integer": "a whole number", "number": "a number", "boolean": "true or false", "string": "text"}
    bounds = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "and below"}
    return " ".join(
        [
            noun.get(schema["type"], "none"),
            *(f"{word} {schema[keyword]:,}" for keyword, word in bounds.items() if keyword in schema),
        ]
    )
