"""What Mapping() takes, as the text that the library reads."""

import json
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def is_json(text: str) -> bool:
    return text.lstrip("\ufeff \t\r\n").startswith("{")


def rules_text(rules: object) -> str:
    """A document, or the name of a built-in or a file."""
    if isinstance(rules, Mapping):
        return json.dumps(dict(rules))
    if isinstance(rules, os.PathLike):
        return os.path.abspath(os.fsdecode(rules))  # A file may have a built-in's name.
    if isinstance(rules, str):
        return rules
    raise TypeError(
        f"a mapping is a Mapping, a name, a path, JSON text or a dict, not {type(rules).__name__}"
    )


def settings_of(config: Any) -> dict[str, object]:
    """The entries that can be parameters. Others, such as a dtype or infinity, are not JSON."""
    if not isinstance(config, Mapping):
        of_its_class = "model_type", *getattr(config, "attribute_map", ())
        config = {name: getattr(config, name, None) for name in of_its_class} | vars(config)
    settings: dict[str, object] = {}
    for name, value in config.items():
        if isinstance(value, str | bool):
            settings[name] = value
        elif isinstance(value, numbers.Real) and float(value).is_integer():
            settings[name] = int(float(value))
        elif name == "text_config" and value is not None:
            settings[name] = settings_of(value)
    return settings


def config_text(config: object) -> str:
    """Python reads the text, since transformers may have written Infinity, which is not JSON."""
    if isinstance(config, str | os.PathLike):
        if not (isinstance(config, str) and is_json(config)):
            path = Path(config)
            config = (path / "config.json" if path.is_dir() else path).read_text(encoding="utf-8")
        try:
            config = dict(json.loads(config.lstrip("\ufeff")).items())
        except (ValueError, AttributeError):
            return str(config)  # The library says what is wrong with it.
    return json.dumps(settings_of(config))
