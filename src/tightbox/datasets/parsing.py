"""Turn label files into text, JSON, XML or YAML, within limits and with errors that name the file."""

import codecs
import os
import re
from typing import Any, TypeVar
from xml.etree import ElementTree

import msgspec
import yaml

from tightbox.errors import TightboxError

MAX_FILE_BYTES = 8 * 2**30
MAX_YAML_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_CLASSES = 100_000
MAX_NAME_LENGTH = 1024

_TOO_DEEP = "is nested far deeper than any label file"

T = TypeVar("T")


class LabelError(TightboxError):
    """A label file that cannot be read without guessing."""

    def __init__(self, file: str, cause: str) -> None:
        super().__init__(file, cause)
        self.file, self.cause = file, cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


def read_bytes(path: str, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise LabelError(path, f"is larger than the limit of {limit // 2**20:,} MiB. Divide it.")
            return file.read()
    except OSError as error:
        raise LabelError(path, f"cannot be read ({error.strerror}).") from error


def read_text(path: str, limit: int = MAX_FILE_BYTES) -> str:
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LabelError(path, f"line {line} is not UTF-8 text. Save the file as UTF-8.") from error
    if "\0" in text:
        raise LabelError(path, "is not UTF-8 text. Save the file as UTF-8.")
    return text


def read_lines(path: str) -> list[str]:
    """The lines that hold anything, stripped."""
    return [line for line in map(str.strip, read_text(path).splitlines()) if line]


def read_json(path: str, schema: type[T]) -> T:
    """Decode only the fields that `schema` names. Skipping the rest is what makes large files quick to read."""
    data = read_bytes(path)
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    try:
        return msgspec.json.decode(memoryview(data)[start:], type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise LabelError(path, f"does not follow its format: {error}.") from error
    except RecursionError as error:
        raise LabelError(path, f"{_TOO_DEEP}.") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        read_text(path)  # a wrong encoding has its own message
        place = ""
        if byte := re.search(r"byte (\d+)", str(error)):
            offset = start + int(byte[1])
            nearby = data[max(offset - 20, 0) : offset + 20].decode(errors="replace")
            place = f" at line {len(data[: offset + 1].splitlines())}, near {nearby!r}"
        raise LabelError(path, f"is not valid JSON{place}: {error}. Mend it or export it again.") from error


def read_xml(path: str) -> ElementTree.Element:
    data = read_bytes(path).lstrip()
    if b"<!ENTITY" in data.replace(b"\0", b""):  # without the zeros, UTF-16 spells it alike
        raise LabelError(path, "declares XML entities, which are refused. Remove its DOCTYPE.")
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise LabelError(path, f"is not valid XML ({error}). Mend it, and save it as UTF-8.") from error
    if data.count(b"</") >= MAX_DEPTH and root.find("/".join("*" * MAX_DEPTH)) is not None:
        raise LabelError(path, f"{_TOO_DEEP}.")
    return root


def read_yaml(path: str) -> Any:
    """Every scalar stays a string, so that classes called `no`, `null` or `007` keep their names."""
    text = read_text(path, MAX_YAML_BYTES)
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        depth = 0
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise LabelError(path, f"{_TOO_DEEP}.")
            if tag := getattr(event, "tag", None):
                raise LabelError(path, f"holds the YAML tag {tag}, and tags are refused. Write plain values.")
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise LabelError(path, f"is not valid YAML: {' '.join(str(error).split())}") from error


def parse_number(text: str | None, path: str, what: str) -> float:
    """A number from XML, where tools in some locales write a decimal comma."""
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        raise LabelError(path, f"{what} is {repr(text) if text else 'missing'}, where a number is needed.") from None


def is_true(text: str | None) -> bool:
    return text is not None and text.strip().lower() in ("1", "1.0", "true", "yes")
