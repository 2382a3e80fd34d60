"""Put the docstrings of a model's fields into its JSON Schema.

Pydantic's `use_attribute_docstrings` does that too, but it parses the source at import, on every command.
"""

import ast
import inspect
import itertools
import textwrap
from typing import Any

from pydantic import BaseModel


def add_descriptions(schema: dict[str, Any], model: type[BaseModel]) -> None:
    texts: dict[str, str] = {}
    for owner in reversed(model.__mro__):
        if issubclass(owner, BaseModel) and owner is not BaseModel:
            texts |= _field_docstrings(owner)
    for name, field in model.model_fields.items():
        if name in texts and (described := schema["properties"].get(field.alias or name)) is not None:
            described.setdefault("description", texts[name])


def _field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    except (OSError, TypeError):  # a user's subclass may have no source
        return {}
    assert isinstance(definition, ast.ClassDef)
    texts = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                texts[name] = inspect.cleandoc(text)
    return texts
