"""Booleans and lists of attributes, read as buildx reads the values of its flags."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping

from pinwheel.errors import InputError
from pinwheel.text import shorten

# The spellings of Go's strconv.ParseBool.
BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
# The types of output that carry an image's names.
IMAGE_OUTPUTS = ("docker", "image", "oci", "registry")


def parse_boolean(text: str, name: str) -> bool:
    """Reads a boolean as Docker does. `name` is that of the flag or attribute, for the error."""
    if text not in BOOLEANS:
        raise InputError(f"{name} cannot be {shorten(text)!r}.", "give true or false.")
    return BOOLEANS[text]


def parse_attributes(text: str) -> dict[str, str]:
    """One CSV row of NAME=VALUE. Names are in any case, and of a repeated one the last counts."""
    attributes = {}
    for field in _csv_row(text):
        name, equals, value = field.partition("=")
        if not equals:
            cause = f"{shorten(field)!r} in {shorten(text)} is not NAME=VALUE."
            raise InputError(cause, 'quote an attribute that holds a comma, as in "name=a,b".')
        attributes[name.strip().lower()] = value
    return attributes


def parse_output(text: str) -> dict[str, str]:
    """The attributes of one --output, whose short forms are a folder and `-`."""
    if text == "-":
        return {"type": "tar", "dest": "-"}
    if not text.startswith("type=") and _csv_row(text) == [text]:
        return {"type": "local", "dest": text}
    attributes = parse_attributes(text)
    if not attributes.get("type"):
        raise InputError(f"the output {shorten(text)} has no type.", "add one, as in type=local.")
    return attributes


def format_attributes(attributes: Mapping[str, str]) -> str:
    text = io.StringIO()
    row = [f"{name}={value}" for name, value in attributes.items()]
    csv.writer(text, lineterminator="").writerow(row)
    return text.getvalue()


def _csv_row(text: str) -> list[str]:
    try:
        return next(csv.reader([text], strict=True), [])
    except csv.Error as error:
        cause = f"cannot split {shorten(text)} at its commas: {error}."
        raise InputError(cause, 'quote a whole attribute, as in "name=a,b".') from None
