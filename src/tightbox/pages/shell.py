"""From a template that extends `shell.html` to a file."""

import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tightbox.errors import TightboxError
from tightbox.whole_files import write_whole

_MARK = b'<meta name="generator" content="tightbox">'  # as in shell.html


def render_page(template: Path, **values: Any) -> str:
    """Fill a Jinja template, which may use those beside it and the shared ones. Every value is escaped."""
    environment = Environment(
        loader=FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = _figure
    return environment.get_template(template.name).render(values)


def check_page_path(path: Path) -> None:
    """Refuse a slip before the work starts: a page takes the place of nothing but an earlier page."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise TightboxError(f"{path} can't be the page's file. Give a name that ends in .html.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if _MARK not in file.read(256):
                raise TightboxError(f"{path} exists and is not a page by tightbox. Choose another name, or move it.")
    path.parent.mkdir(parents=True, exist_ok=True)


def write_page(path: Path, template: Path, **values: Any) -> None:
    check_page_path(path)
    write_whole(path, render_page(template, **values).encode(errors="replace"))  # a file's name can be any bytes


def _figure(value: float, style: str = ".1f") -> str:
    """A number in Python's format `style`, or a dash for NaN."""
    return "\N{EN DASH}" if math.isnan(value) else format(value, style).replace("-", "\N{MINUS SIGN}")
