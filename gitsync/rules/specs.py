"""Reads the `spec` of a rule's document into its model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from gitsync.config.faults import faults_of, line_at
from gitsync.model.documents import Steps
from gitsync.model.errors import GitsyncError
from gitsync.model.fields import format_path
from gitsync.model.resource import Resource

Model = TypeVar("Model", bound=BaseModel)


def spec_of(model: type[Model], document: Resource, lines: Mapping[Steps, int]) -> Model:
    """`lines` has those of the document's keys, where they are known."""
    try:
        return model.model_validate(document.body.get("spec") or {})
    except ValidationError as error:
        fault = faults_of(model, error)[0]
    steps = ("spec", *fault.steps)
    where = replace(document.origin, line=line_at(lines, steps, document.origin.line))
    cause = f"{document.ref}: {format_path(steps)}: {fault.cause}"
    raise GitsyncError(cause, where=where, remedy=fault.remedy)
