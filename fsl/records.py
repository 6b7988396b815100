"""Typed settings and stored records, and the hash that identifies them."""

import hashlib
import json
from typing import Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fsl.errors import DamagedError, UsageError
from fsl.storage import Location


class Settings(BaseModel):
    """An immutable value in which a misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _no_truth_values_as_numbers(cls, given: Any) -> Any:
        """YAML reads `on` and `no` as truth values, which pydantic would take for 1 and 0."""
        for key, value in given.items() if isinstance(given, dict) else ():
            field = cls.model_fields.get(key) if isinstance(value, bool) else None
            if field and bool not in (field.annotation, *get_args(field.annotation)):
                raise ValueError(f"{key} cannot be true or false")
        return given

    @classmethod
    def of_request(cls, **given: Any) -> Self:
        """From a command's options, in which a wrong value is the user's mistake."""
        try:
            return cls(**given)
        except ValidationError as error:
            problems = (
                ": ".join([*map(str, each["loc"]), each["msg"].removeprefix("Value error, ")])
                for each in error.errors()
            )
            raise UsageError(f"{'. '.join(problems)}.") from error


class Record(Settings):
    """A JSON document that outlives the program that wrote it."""

    NEWEST_FORMAT: ClassVar[int] = 2
    format_version: int = 2

    @classmethod
    def parse(cls, text: str | bytes, origin: object) -> Self:
        try:
            fields = json.loads(text)
            if fields["format_version"] > cls.NEWEST_FORMAT:
                raise UsageError(f"{origin} was written by a newer fsl. Upgrade fsl to read it.")
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedError(
                f"{origin} is damaged, or was not written by fsl: {error}"
            ) from error

    @classmethod
    def load(cls, file: Location) -> Self | None:
        text = file.read_if_present()
        return None if text is None else cls.parse(text, file)

    @classmethod
    def load_if_sound(cls, file: Location) -> Self | None:
        try:
            return cls.load(file)
        except DamagedError:
            return None

    def store(self, file: Location) -> None:
        file.write(self.model_dump_json().encode())


def digest(*parts: Any) -> str:
    """A SHA-256 of plain data and settings, whatever the order of their keys."""
    text = json.dumps(parts, sort_keys=True, default=lambda value: value.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()
