"""Each format's own library, behind one interface. Treelite reads them all, but is slower."""

from __future__ import annotations

import abc
import codecs
import dataclasses
import json
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy

from ....capi import InvalidArgumentError
from ..arrays.resources import import_library
from .xgboost_rows import RowPredictor

if TYPE_CHECKING:
    from numpy.typing import NDArray

Tree: TypeAlias = tuple[Sequence[int], Sequence[int], Sequence[int]]
"""For each node, its left child, its right child and its feature. A leaf's left child is -1."""

_TREELITE_MULTICLASS = 2
# XGBoost gives each thread this many rows at a time.
_XGBOOST_BLOCK = 64


@dataclasses.dataclass(frozen=True)
class Options:
    threads: int = 1
    best_iteration: bool = False
    softmax: bool = False
    """Whether the scores of several classes must add up to 1, whatever the model says."""


class Forest(abc.ABC):
    """A loaded model. Any number of threads may use it."""

    model_types: tuple[str, ...]
    """What NVIDIA's backend calls its formats."""
    package: str
    features: int
    targets = 1
    late_iterations = 0
    """How many were trained after the best one."""

    @abc.abstractmethod
    def __init__(self, data: bytes, options: Options) -> None: ...

    @classmethod
    def library(cls) -> Any:
        return import_library(cls.package, "'tritonbind[trees]'")

    @abc.abstractmethod
    def predict(self, rows: NDArray[Any]) -> Any:
        """The scores of each row, in an array of any shape."""

    def explain(self, rows: NDArray[Any]) -> Any:
        """For each row and score, the Shapley value of each feature, and then the bias."""
        raise InvalidArgumentError(
            "Treelite computes no Shapley values: remove the output treeshap_output, or save the "
            "model in XGBoost's or LightGBM's own format"
        )

    @abc.abstractmethod
    def trees(self) -> Iterator[Tree]:
        """Raises ValueError if it meets what would make a prediction leave the model's memory."""


class XGBoost(Forest):
    model_types = ("xgboost", "xgboost_json", "xgboost_ubj")
    package = "xgboost"

    def __init__(self, data: bytes, options: Options) -> None:
        self._library, self._threads = self.library(), options.threads
        data = data.removeprefix(codecs.BOM_UTF8).lstrip()
        self._booster = self._library.Booster(
            {"nthread": options.threads}, model_file=bytearray(data)
        )
        learner = json.loads(self._booster.save_config())["learner"]
        if learner["gradient_booster"]["name"] == "gblinear":
            raise InvalidArgumentError("it is a linear model, and has no trees")
        if learner["objective"]["name"] == "multi:softmax":  # It gives a class, not scores.
            self._booster.set_param("objective", "multi:softprob")
        # For a block or less, it would wake the other threads for nothing.
        self._single = self._booster.copy() if options.threads > 1 else self._booster
        self._single.set_param("nthread", 1)
        self.features = self._booster.num_features()
        self.targets = int(learner["learner_model_param"]["num_target"])
        if (best := self._booster.attr("best_iteration")) is not None:
            self.late_iterations = self._booster.num_boosted_rounds() - int(best) - 1
        self._range = (0, int(best) + 1 if self.late_iterations and options.best_iteration else 0)
        self._predict = RowPredictor(self._library, self._range)

    def predict(self, rows: NDArray[Any]) -> Any:
        return self._predict(self._booster if len(rows) > _XGBOOST_BLOCK else self._single, rows)

    def explain(self, rows: NDArray[Any]) -> Any:
        matrix = self._library.DMatrix(rows, nthread=self._threads)
        return self._booster.predict(
            matrix, pred_contribs=True, validate_features=False, iteration_range=self._range
        )

    def trees(self) -> Iterator[Tree]:
        learner = json.loads(self._booster.save_raw("json"))["learner"]
        model = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])["model"]
        classes = int(learner["learner_model_param"]["num_class"])
        _require_below(model["tree_info"], max(classes, self.targets))
        for each in model["trees"]:
            yield each["left_children"], each["right_children"], each["split_indices"]


class LightGBM(Forest):
    model_types = ("lightgbm",)
    package = "lightgbm"

    def __init__(self, data: bytes, options: Options) -> None:
        text = data.decode("utf-8-sig").replace("\r\n", "\n")
        if "\nend of trees" not in text:  # LightGBM would use the trees that are there.
            raise ValueError("it ends before its last tree")
        if options.softmax:
            text = text.replace("\nobjective=multiclassova ", "\nobjective=multiclass ", 1)
        self._booster, self._threads = self.library().Booster(model_str=text), options.threads
        self.features = self._booster.num_feature()

    def predict(self, rows: NDArray[Any]) -> Any:
        return self._booster.predict(rows, num_threads=self._threads if len(rows) > 1 else 1)

    def explain(self, rows: NDArray[Any]) -> Any:
        return self._booster.predict(rows, pred_contrib=True, num_threads=self._threads)

    def trees(self) -> Iterator[Tree]:
        text = self._booster.model_to_string()

        def lines(key: str) -> Iterator[list[int]]:
            return (list(map(int, each.split())) for each in re.findall(f"\n{key}=(.*)", text))

        keys = "left_child", "right_child", "split_feature"
        for left, right, features in zip(*map(lines, keys), strict=True):
            # It numbers the leaves apart, from -1 downwards.
            count, leaves = len(left), [-1] * (len(left) + 1)
            left, right = ([n if n >= 0 else count + ~n for n in side] for side in (left, right))
            yield left + leaves, right + leaves, features + leaves


class Treelite(Forest):
    model_types: tuple[str, ...] = ("treelite_checkpoint",)
    package = "treelite"

    def __init__(self, data: bytes, options: Options) -> None:
        self._predict, self._threads = self.library().gtil.predict, options.threads
        self._model = self._read(data)
        header = self._model.get_header_accessor()
        self.features, self.targets = (
            self._model.num_feature,
            int(header.get_field("num_target")[0]),
        )
        if options.softmax and header.get_field("task_type")[0] == _TREELITE_MULTICLASS:
            is_boosted = header.get_field("leaf_vector_shape")[1] == 1
            header.set_field("postprocessor", "softmax" if is_boosted else "identity_multiclass")

    def _read(self, data: bytes) -> Any:
        return self.library().Model.deserialize_bytes(data)

    def predict(self, rows: NDArray[Any]) -> Any:
        return self._predict(self._model, rows, nthread=self._threads if len(rows) > 1 else 1)

    def trees(self) -> Iterator[Tree]:
        header = self._model.get_header_accessor().get_field
        _require_below(header("target_id"), self.targets)
        _require_below(header("class_id"), header("num_class").max())
        vector_size = header("leaf_vector_shape").prod()
        for number in range(self._model.num_tree):
            field = self._model.get_tree_accessor(number).get_field
            is_leaf, left = field("node_type") == 0, field("cleft")
            sizes = _run_lengths(field, "leaf_vector")[is_leaf]
            _run_lengths(field, "category_list")
            if (is_leaf != (left == -1)).any() or not numpy.isin(sizes, [0, vector_size]).all():
                raise ValueError("a tree's leaves are not as it declares them")
            yield left, field("cright"), field("split_index")


def _require_below(scores: Sequence[int], count: int) -> None:
    """Each tree adds to the score of that number, or with -1 to all."""
    if not all(-1 <= each < count for each in scores):
        raise ValueError("a tree adds to a score that the model lacks")


def _run_lengths(field: Callable[[str], Any], name: str) -> Any:
    """How many entries each of a tree's nodes has in that field. Raise if any lies outside it."""
    begin, end = field(f"{name}_begin"), field(f"{name}_end")
    if (begin > end).any() or (end > len(field(name))).any():
        raise ValueError(f"a node lies outside its tree's {name}")
    return end - begin


class OldXGBoost(Treelite):
    """The binary format, which XGBoost itself no longer reads."""

    model_types = ("xgboost",)

    def _read(self, data: bytes) -> Any:
        with tempfile.NamedTemporaryFile() as file:
            file.write(data)
            file.flush()
            return self.library().frontend.load_xgboost_model_legacy_binary(file.name)


def format_of(data: bytes) -> type[Forest]:
    """By content, since XGBoost writes its newer formats to `.model` files too."""
    start = data[:64].removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"{"):
        return XGBoost
    if start.startswith(b"tree"):
        return LightGBM
    if re.match(rb"\x80[\x02-\x05][^\0]", data):
        raise InvalidArgumentError(
            "it is a pickle, which could run code: save the model with save_model or, from "
            "scikit-learn, with treelite.sklearn.import_model(model).serialize"
        )
    # A checkpoint begins with Treelite's major version.
    return Treelite if re.match(rb"[\x02-\x09]\0\0\0", data) else OldXGBoost


def blank_row(forest: Forest) -> NDArray[Any]:
    return numpy.full((1, forest.features), numpy.nan, numpy.float32)
