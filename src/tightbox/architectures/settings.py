"""`--set KEY=VALUE`: listing the options of any settings struct, and changing them by name."""

import math
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVarTuple, cast

import msgspec
from msgspec import Struct, inspect

from tightbox.architectures.parts import Options
from tightbox.errors import TightboxError

Structs = TypeVarTuple("Structs")

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_UNSET = ("auto", "none", "null")


class Option(NamedTuple):
    key: str  # dotted, for a field of a nested struct
    value: Any
    annotation: Any

    @property
    def description(self) -> str:
        info = inspect.type_info(self.annotation)
        return (info.extra_json_schema or {}).get("description", "") if isinstance(info, inspect.Metadata) else ""

    @property
    def choices(self) -> str:
        return _describe(inspect.type_info(self.annotation))

    @property
    def text(self) -> str:
        """The value as `--set` takes it."""
        if isinstance(self.value, tuple):
            return ",".join(map(str, self.value))
        if self.value is None:
            return "auto"
        return str(self.value).lower() if isinstance(self.value, bool) else str(self.value)


def options_of(struct: Struct, prefix: str = "") -> Iterator[Option]:
    """Every option, with its value. A part that the struct lacks, such as `sabl` on a plain model, has none."""
    for field in msgspec.structs.fields(struct):
        value = getattr(struct, field.name)
        if isinstance(value, Struct):
            yield from options_of(value, f"{prefix}{field.name}.")
        elif not any(isinstance(kind, inspect.StructType) for kind in _kinds(inspect.type_info(field.type))):
            yield Option(prefix + field.name, value, field.type)


def parse_settings(pairs: Iterable[str]) -> dict[str, str]:
    """Split the command line's KEY=VALUE strings."""
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise TightboxError(f"--set takes KEY=VALUE, as in width=64, but got {pair!r}.")
        settings[key] = value
    return settings


def plain_key(written: str) -> str:
    return written.strip().lower().replace("-", "_")


def apply_settings(settings: Mapping[str, object], *structs: *Structs) -> tuple[*Structs]:
    """Copies of the structs, each setting applied to the first that has its key. Values may be text or typed."""
    originals = cast(tuple[Struct, ...], structs)
    trees = [msgspec.to_builtins(struct) for struct in originals]
    known: dict[str, tuple[Option, Any]] = {}
    for struct, tree in zip(originals, trees, strict=True):
        for option in options_of(struct):
            known.setdefault(option.key, (option, tree))
    for written, value in settings.items():
        key = plain_key(written)
        if key not in known:
            raise TightboxError(_unknown(key, list(known), originals))
        option, tree = known[key]
        *parents, name = key.split(".")
        for parent in parents:
            tree = tree[parent]
        tree[name] = _convert(option, value)
    try:
        changed = [msgspec.convert(tree, type(struct)) for tree, struct in zip(trees, originals, strict=True)]
    except msgspec.ValidationError as error:
        raise TightboxError(str(error).partition(" - at `$")[0]) from error
    for before, after in zip(originals, changed, strict=True):
        _refuse_idle(before, after)
    return cast("tuple[*Structs]", tuple(changed))


def _refuse_idle(before: object, after: object, prefix: str = "") -> None:
    """Raise if an option was changed that the others leave without effect."""
    if not isinstance(after, Options):
        return
    reasons = {name: reason for reason, names in after.idle() for name in names.split()}
    for name, value in msgspec.structs.asdict(after).items():
        if name in reasons and value != getattr(before, name):
            raise TightboxError(f"{prefix}{name} has no effect with {reasons[name]}. Leave one of them out.")
        _refuse_idle(getattr(before, name), value, f"{prefix}{name}.")


def _convert(option: Option, value: object) -> Any:
    kinds = _kinds(inspect.type_info(option.annotation))
    parsed = _parse(value.strip(), kinds) if isinstance(value, str) else value
    if any(isinstance(kind, inspect.VarTupleType) for kind in kinds) and isinstance(parsed, int | float):
        parsed = [parsed]
    refusal = TightboxError(f"{option.key} cannot be {value!r}. It takes {option.choices}.")
    try:
        result = msgspec.convert(parsed, option.annotation, strict=False)
    except msgspec.ValidationError as error:
        raise refusal from error
    if any(isinstance(part, float) and not math.isfinite(part) for part in (result, *_items(result))):
        raise refusal
    return result


def _items(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else ()


def _parse(text: str, kinds: list[inspect.Type]) -> object:
    word = text.lower()
    if any(isinstance(kind, inspect.LiteralType) and word in kind.values for kind in kinds):
        return word
    if word in _UNSET and any(isinstance(kind, inspect.NoneType) for kind in kinds):
        return None
    if any(isinstance(kind, inspect.BoolType) for kind in kinds):
        return _WORDS.get(word, text)
    if any(isinstance(kind, inspect.TupleType | inspect.VarTupleType) for kind in kinds):
        return [_number(part) for part in text.strip("()[]").replace(",", " ").split()]
    return _number(text) if any(isinstance(kind, inspect.FloatType) for kind in kinds) else text


def _number(text: str) -> object:
    """msgspec reads only JSON's spellings, which leave out ".5" and "+2"."""
    try:
        return float(text)
    except ValueError:
        return text


def _kinds(info: inspect.Type) -> list[inspect.Type]:
    if isinstance(info, inspect.Metadata):
        return _kinds(info.type)
    return [kind for part in info.types for kind in _kinds(part)] if isinstance(info, inspect.UnionType) else [info]


def _describe(info: inspect.Type) -> str:
    match info:
        case inspect.Metadata() | inspect.UnionType():
            return ", or ".join(_describe(kind) for kind in _kinds(info))
        case inspect.LiteralType():
            return " or ".join(map(str, info.values))
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(info, inspect.IntType) else "a number"
            limits = {"from": info.ge, "above": info.gt, "up to": info.le, "below": info.lt}
            bounds = [f"{word} {limit:g}" for word, limit in limits.items() if limit is not None]
            return " ".join([f"a multiple of {info.multiple_of}" if info.multiple_of else noun, *bounds])
        case inspect.VarTupleType():
            most = f"up to {info.max_length} " if info.max_length else ""
            return f"{most}values separated by commas, each {_describe(info.item_type)}"
        case inspect.TupleType():
            return f"{len(info.item_types)} values separated by commas, each {_describe(info.item_types[0])}"
    return {inspect.BoolType: "true or false", inspect.NoneType: "auto"}.get(type(info), "text")


def _unknown(key: str, known: list[str], structs: tuple[Struct, ...]) -> str:
    part = key.partition(".")[0]
    if any(getattr(struct, part, True) is None for struct in structs):
        return f"This model has no {part.upper()}, so {key} cannot be set. Choose a model whose name has -{part}."
    close = [name for name in known if name.endswith(f".{key}")] or get_close_matches(key, known, 1)
    hint = f" Did you mean {' or '.join(close)}?" if close else ""
    return f"There is no option {key!r} here.{hint} Choose from: {', '.join(known)}."
