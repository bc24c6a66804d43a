"""tightbox models"""

from typing import Annotated

import typer


def models(name: Annotated[str | None, typer.Argument(help="Show this model's --set options instead.")] = None) -> None:
    """List the models that --model takes, or one model's options."""
    from tightbox.architectures import MODEL_NAMES, architecture_for, options_of

    if name is None:
        rows = [(model, architecture_for(model).backbone) for model in MODEL_NAMES]
    else:
        options = options_of(architecture_for(name))
        rows = [(f"{it.key}={it.text}", f"{it.description} ({it.choices})".lstrip()) for it in options]
    width = max(len(left) for left, _ in rows)
    for left, right in rows:
        print(f"{left:{width}}  {right}")
