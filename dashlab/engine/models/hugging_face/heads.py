"""The classes that a config can be built as, and the one that a user or the config names."""

import inspect
import re
from importlib import import_module
from typing import Any

from dashlab.engine.models.hugging_face.configs import parts_of
from dashlab.records.errors import Flag, InputError

# For a config that names no class, the first of these that its type has.
_USUAL_TASKS = (
    "Seq2SeqLM",
    "SpeechSeq2Seq",
    "ImageTextToText",
    "MaskedLM",
    "CausalLM",
    "ImageClassification",
    "ObjectDetection",
    "CTC",
    "AudioClassification",
)
_TASKS_BY_OTHER_NAMES = {"textclassification": "sequenceclassification", "vision2seq": "imagetexttotext"}


class Head:
    """One of transformers' classes, with the config that it is built from."""

    def __init__(self, model_class: Any, config: Any) -> None:
        self.model_class, self.name = model_class, model_class.__name__
        self.config = _config_for(model_class, config) or config
        self.arguments = inspect.signature(model_class.forward).parameters

    def takes(self, *arguments: str) -> bool:
        """Whether `forward` takes any of them."""
        return any(argument in self.arguments for argument in arguments)

    def needs(self, name: str) -> bool:
        argument = self.arguments.get(name)
        return bool(argument and argument.kind is argument.POSITIONAL_OR_KEYWORD and argument.default is argument.empty)

    def is_for(self, *tasks: str) -> bool:
        """By words in its name, such as TokenClassification."""
        return any(task in self.name for task in tasks)

    def build(self, attention: str = "sdpa") -> Any:
        if not self.model_class._supports_sdpa:
            attention = "eager"
        # Left to choose, transformers takes sdpa for each part that has it. Asked for it, it refuses the others.
        is_left_open = attention == "sdpa" and len(list(parts_of(self.config))) > 1
        return self.model_class._from_config(self.config, attn_implementation=None if is_left_open else attention)


class Heads:
    def __init__(self, config: Any) -> None:
        from transformers.models.auto import modeling_auto

        self._config = config
        self._by_auto_class: dict[str, str] = {}
        for auto_name, auto in vars(modeling_auto).items():
            if auto_name.startswith("Auto") and hasattr(auto, "_model_mapping"):
                found = auto._model_mapping._model_mapping.get(config.model_type, ())
                if found:
                    self._by_auto_class[_plain(auto_name)] = found if isinstance(found, str) else found[0]

    def names(self) -> list[str]:
        """Those of transformers' Auto classes, and any others that are defined beside them."""
        names = set(self._by_auto_class.values())
        for module in {found.__module__ for name in names if (found := _class_named(name))}:
            for name in getattr(import_module(module), "__all__", ()):
                found = _class_named(name)
                if found and "PreTrainedModel" not in name and _config_for(found, self._config):
                    names.add(name)
        return sorted(names)

    def stated(self) -> Head | None:
        classes = (_class_named(str(name)) for name in self._config.architectures or ())
        return next((Head(found, self._config) for found in classes if found), None)

    def usual(self) -> Head:
        for auto_name in [*(f"AutoModelFor{task}" for task in _USUAL_TASKS), "AutoModel", *self._by_auto_class]:
            if found := _class_named(self._by_auto_class.get(_plain(auto_name), "")):
                return Head(found, self._config)
        raise InputError(f"transformers has a config of type {self._config.model_type!r}, but no model class for it.")

    def named(self, text: str, model_name: str) -> Head:
        """By a class's name, an Auto class's, or the end of either, in any case."""
        wanted, stated = _plain(text), self.stated()
        names = sorted({*self.names(), *([stated.name] if stated else [])})
        task = wanted.removeprefix("auto").removeprefix("model").removeprefix("for")
        auto_name = f"automodelfor{_TASKS_BY_OTHER_NAMES.get(task, task)}" if task else "automodel"
        matches = (
            [name for name in names if _plain(name) == wanted]
            or [self._by_auto_class[name] for name in {wanted, auto_name} if wanted and name in self._by_auto_class]
            or [name for name in names if _plain(name).endswith(task or wanted)]
        )
        if len(matches) == 1 and (found := _class_named(matches[0])):
            return Head(found, self._config)
        problem = f"has several classes that end in {text!r}" if len(matches) > 1 else f"has no class {text!r}"
        raise InputError(f"{model_name} {problem}. Choose one", Flag("--class"), f" of {', '.join(matches or names)}.")


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _class_named(name: str) -> Any:
    import transformers

    found = getattr(transformers, name, None) if name.isidentifier() else None
    return found if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel) else None


def _config_for(model_class: Any, config: Any) -> Any:
    """A class may be of one part alone, as CLIPVisionModel is. None if it is of another model."""
    wanted = model_class.config_class
    return next((part for part in parts_of(config) if isinstance(wanted, type) and isinstance(part, wanted)), None)
