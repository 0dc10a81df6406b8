"""What entry.yaml may declare that an entry learns from, beside the task's inputs and the track's classes."""

import re
from typing import Annotated, Any, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field, model_validator

from harness.core.documents import ONE_AS_LIST, Document, Name, OneOrMore

DECLARE_WEIGHTS = "Declare pretrained weights under `weights` in entry.yaml, and load them from `task.weights`."
_PART = r"\w[\w.+-]{0,199}"


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(given: str) -> str:
        if not re.fullmatch(pattern, given):
            raise ValueError(f"give {expected}.")
        return given

    return AfterValidator(check)


_Names = Annotated[list[str], ONE_AS_LIST, AfterValidator(lambda names: sorted(set(names)))]
_Url = Annotated[str, _matching(r"https?://[^\s/@\[\]]+/\S*", "an http:// or https:// address, without a password")]
_Repository = Annotated[str, _matching(f"({_PART}/)?{_PART}", "a model's name, such as timm/resnet18.a1_in1k")]
_File = Annotated[str, _matching(f"({_PART}/)*{_PART}", "a name such as model.safetensors")]
_Sha256 = Annotated[str, AfterValidator(str.lower), _matching("[0-9a-f]{64}", "the 64 digits that `sha256sum` prints")]
_DataSet = Annotated[str, _matching(r"\S.{0,199}", "a data set's name, of up to 200 characters")]


class WeightsFile(Document):
    """One file of pretrained weights."""

    url: _Url | None = None
    huggingface: _Repository | None = None
    # A branch, tag or commit on Hugging Face.
    revision: _File | None = None
    # Its path on Hugging Face. With a URL, the name to keep it under.
    file: _File | None = None
    sha256: _Sha256
    trained_on: OneOrMore[_DataSet]

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if bool(self.url) == bool(self.huggingface):
            raise ValueError("give either `url` or `huggingface`.")
        if self.url and self.revision:
            raise ValueError("`revision` goes with `huggingface`.")
        if not re.fullmatch(_PART, self.name):
            raise ValueError("name the file, as in `file: model.safetensors`.")
        return self

    @property
    def name(self) -> str:
        """Libraries tell a file's format by it."""
        return (self.file or unquote(urlsplit(self.url or "").path)).rpartition("/")[2]


class Declarations(Document):
    # Columns of the task's table of samples, for `prepare`.
    uses: _Names = Field(default_factory=list)
    # Further labels, which only training samples have.
    targets: _Names = Field(default_factory=list)
    weights: dict[Name, WeightsFile] = Field(default_factory=dict)

    @property
    def identity(self) -> dict[str, Any]:
        """What counts in the source's hash, which is nothing if nothing is declared. Weights may change address."""
        weights = {name: [file.name, file.sha256, sorted(file.trained_on)] for name, file in self.weights.items()}
        declared = {"uses": self.uses, "targets": self.targets, "weights": weights}
        return {key: value for key, value in declared.items() if value}

    @property
    def pretrained_on(self) -> list[str]:
        return list(dict.fromkeys(name for file in self.weights.values() for name in file.trained_on))


NOTHING_DECLARED = Declarations()
