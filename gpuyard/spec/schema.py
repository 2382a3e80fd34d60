"""The base model and field types of every file, and pydantic's errors put in the user's terms."""

import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

from gpuyard.spec.descriptions import add_descriptions
from gpuyard.spec.document import Blank, Document
from gpuyard.spec.problems import FieldPath, Problem, SpecError, suggest
from gpuyard.spec.units import parse_duration, parse_size

FILE_VERSION = 1


class Model(BaseModel):
    """A block of a file. Its fields' docstrings are the reference and the editors' help."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, json_schema_extra=add_descriptions, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, value: Any) -> Any:
        if isinstance(value, Blank):
            return {}
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if key not in cls.model_fields or not isinstance(item, Blank)}


class FieldError(ValueError):
    """Raised by a model's own check, to blame a field below that model."""

    def __init__(self, path: FieldPath, message: str) -> None:
        super().__init__(message)
        self.path = path


def choice(*names: str) -> BeforeValidator:
    """For a Literal field: any letter case is accepted, and a wrong value gets a suggestion."""

    def pick(value: Any) -> str:
        for name in names:
            if str(value).strip().lower() == name.lower():
                return name
        raise ValueError(f"unknown value `{value}`. {suggest(str(value), names)}")

    return BeforeValidator(pick)


def matching(pattern: str, rule: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"`{value}` is not allowed: {rule}.")
        return value

    return AfterValidator(check)


def _from_text(parse: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(str(value)))


def _limit(typed: str) -> float:
    return 0.0 if typed.strip().lower() in ("off", "none", "never", "no", "false") else parse_duration(typed)


def no_nul(value: str) -> str:
    if "\0" in value:
        raise ValueError("contains a NUL character, which cannot be passed to a process.")
    return value


def _joined_lines(value: Any) -> Any:
    return "\n".join(value) if isinstance(value, list) and all(isinstance(line, str) for line in value) else value


def _known_version(value: int) -> int:
    if value != FILE_VERSION:
        raise ValueError(f"this gpuyard reads version {FILE_VERSION}, not {value}. Upgrade gpuyard.")
    return value


_AS_TEXT = WithJsonSchema({"type": "string"})
TEXT_OR_LIST = WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]})
ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)

Text = Annotated[str, AfterValidator(no_nul)]
ShellLines = Annotated[Text, BeforeValidator(_joined_lines), TEXT_OR_LIST]
Duration = Annotated[float, _from_text(parse_duration), _AS_TEXT]
TimeLimit = Annotated[float, _from_text(_limit), _AS_TEXT]  # 0 means no limit
Size = Annotated[int, _from_text(parse_size), _AS_TEXT]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Version = Annotated[int, AfterValidator(_known_version)]
Label = Annotated[
    str, matching(r"[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?", "use up to 32 lower-case letters, digits and inner hyphens")
]

M = TypeVar("M", bound=Model)
Advise = Callable[[FieldPath, Any], str | None]  # better words for a value that was refused at a path, if it has any


def validate(
    model: type[M], document: Document, context: dict[str, Any] | None = None, advise: Advise | None = None
) -> M:
    """The document as a model. Raises SpecError with every problem at once."""
    try:
        value = model.model_validate(document.value, context=context)
    except ValidationError as error:
        found = [_problem(model, document, details, advise) for details in error.errors()]
        raise SpecError([*document.problems, *found]) from None
    if document.problems:
        raise SpecError(document.problems)
    return value


_FOUND: dict[type, str] = {dict: "a mapping", list: "a list", Blank: "nothing"}
_EXPECTED = {
    "bool": "true or false",
    "dict": "a mapping, like `{key: value}`",
    "finite": "a number",
    "float": "a number",
    "int": "a whole number",
    "list": "a list, like `[a, b]`",
    "model": "a mapping, like `{key: value}`",
    "string": "text",
    "tuple": "a list, like `[a, b]`",
}


def _problem(model: type[Model], document: Document, details: ErrorDetails, advise: Advise | None) -> Problem:
    path = tuple(part for part in details["loc"] if part != "[key]")
    kind, given = details["type"], details["input"]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, FieldError):
        path += cause.path
    if advise and (advice := advise(path, given)):
        message = f"unknown key. {advice}" if kind == "extra_forbidden" else advice
    elif cause is not None:
        message = str(cause)
    elif kind == "extra_forbidden":
        message = f"unknown key. {suggest(str(path[-1]), _keys_at(model, path[:-1]))}"
    elif kind == "missing":
        message = "is required."
    elif expected := _EXPECTED.get(kind.partition("_")[0]):
        found = _FOUND.get(type(given), f"`{str(given)[:60]}`")
        message = f"expected {expected}, but found {found}."
    elif kind == "too_short":
        message = "must not be empty."
    else:
        message = details["msg"].replace("Input should", "must") + "."
    return document.problem(path, message)


def _keys_at(model: type[Model], path: FieldPath) -> list[str]:
    schema = model.model_json_schema()

    def resolve(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            return resolve(schema["$defs"][node["$ref"].rpartition("/")[2]])
        if "anyOf" in node:
            options = [resolve(option) for option in node["anyOf"]]
            return next((option for option in options if option.get("type") in ("object", "array")), {})
        return node

    node = resolve(schema)
    for part in path:
        others = [node.get("items"), node.get("additionalProperties"), *node.get("patternProperties", {}).values()]
        node = resolve(node.get("properties", {}).get(part) or next((o for o in others if isinstance(o, dict)), {}))
    return list(node.get("properties", {}))
