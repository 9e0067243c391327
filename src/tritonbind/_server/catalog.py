"""The models of one server: which there are, which are wanted, and which have changed."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Mapping

from .. import _native, capi
from .._logging.records import Record
from ..config import ModelIndexEntry
from . import diagnosis
from .files import ModelFiles, Outputs, is_clutter
from .release import Target, read_release
from .stage import Location, Releases, Stage, is_folder_name
from .turns import Turns

Found = dict[Location, ModelFiles]
"""The folders that a model has."""


@dataclasses.dataclass
class Attempt:
    """A load of a model from its folders, and what came of it."""

    found: Found
    releases: Releases
    error: capi.TritonError | None = None
    is_asked_for: bool = False
    """For its own sake, and not only as a step of an ensemble."""

    @property
    def steps(self) -> list[str]:
        return [step for release in self.releases.values() for step in release.steps]


Plan = dict[str, Attempt]


class Catalog:
    def __init__(
        self, config_name: str | None, target: Target, turns: Turns, has_remote: bool
    ) -> None:
        self.stage = Stage()
        self.turns = turns
        self.attempts: dict[str, Attempt] = {}
        """The latest, for each model that has not been unloaded since."""
        self.has_remote = has_remote
        self._settings = config_name, target
        self._leaving: set[str] = set()

    def find(self, name: str) -> Found:
        latest = self.attempts.get(name)
        known = [files.outputs for files in latest.found.values()] if latest else []
        outputs = known[0] if known else Outputs()
        return {
            location: ModelFiles(location.source, outputs)
            for location in self.stage.locations_of(name)
        }

    def read(self, name: str, found: Found, config: str | None = None) -> Attempt:
        try:
            if not all(is_folder_name(location.folder) for location in found):
                raise capi.InvalidArgumentError("its folder's name is not UTF-8: rename it")
            releases = {
                k: read_release(files, config, *self._settings) for k, files in found.items()
            }
        except capi.TritonError as error:
            return Attempt(found, {}, type(error)(f"failed to load {name!r}: {error}"))
        attempt = Attempt(found, releases)
        self.turns.are_exclusive |= bool(attempt.steps)
        return attempt

    def add_to_plan(self, plan: Plan, names: Iterable[str], *, retries: bool = True) -> None:
        """Add those models and their steps. One that has not changed stays as it was loaded."""
        for name in names:
            if name in plan:
                continue
            found, latest = self.find(name), self.attempts.get(name)
            is_staged = name in self.stage.releases
            if self.stage.is_uploaded(name) or (is_staged and not found):
                plan[name] = Attempt({}, self.stage.releases[name])
            elif latest and not (latest.error and retries) and not differ(latest.found, found):
                plan[name] = latest
            else:
                plan[name] = self.read(name, found)
                plan[name].is_asked_for = latest is not None and latest.is_asked_for
            self.add_to_plan(plan, plan[name].steps, retries=retries)

    def changes(self, names: Iterable[str]) -> dict[str, Found]:
        """Those whose files are not the ones of their latest load, whatever came of it."""
        before = {name: attempt.found for name, attempt in self.attempts.copy().items()}
        found = {name: self.find(name) for name in sorted(names)}
        return {name: now for name, now in found.items() if differ(before.get(name, {}), now)}

    def error_of(self, name: str) -> capi.TritonError | None:
        attempt = self.attempts.get(name)
        return attempt.error if attempt else None

    def causes(self, logged: Iterable[Record]) -> list[str]:
        """What the log says of this server's loads, as far as it can be told from others'."""
        ours = (
            each for each in diagnosis.logged_causes(logged) if not self.stage.is_anothers(each)
        )
        return [self.stage.in_users_terms(cause) for cause in ours]

    def with_ensembles(self, steps: Iterable[str]) -> set[str]:
        """Those models, and every ensemble that needs one of them."""
        names, attempts = set(steps), self.attempts.copy()
        while more := {k for k, each in attempts.items() if names.intersection(each.steps)} - names:
            names |= more
        return names

    def misses_a_model(self, core: capi.Server) -> bool:
        """Whether one that was asked for, and still has its folder, has no version to answer."""
        for name, attempt in self.attempts.copy().items():
            # Triton unloads an ensemble by itself when a step no longer fits.
            may_be_absent = attempt.error or (attempt.steps and not self.stage.is_exposed)
            is_wanted = attempt.is_asked_for and may_be_absent and self.stage.locations_of(name)
            if is_wanted and not core.model_is_ready(name, -1) and name in self.attempts:
                return True
        return False

    @contextlib.contextmanager
    def withdrawing(
        self, name: str, caller: str | None = None, *, with_ensembles: bool = True
    ) -> Iterator[None]:
        """Around an unload. The model is no longer missed, nor the ensembles that go with it."""
        with self.turns.take({name}, caller):
            names = self.with_ensembles([name]) if with_ensembles else {name}
            attempts = {each: found for each in names if (found := self.attempts.pop(each, None))}
            try:
                yield
            except BaseException:
                self.attempts.update(attempts)
                raise
            if name in self.stage.releases and not self.stage.locations_of(name):
                self._leaving.add(name)

    def index(self, core: capi.Server) -> list[ModelIndexEntry]:
        """The folders of the repositories, and what is loaded without one."""
        self.stage.renew()
        folders = set(self.stage.model_names(must_exist=False))
        self.drop_spent(core, self.stage.releases.keys() - folders)
        rows: list[ModelIndexEntry] = []
        for row in _native.model_index(core):
            name = row["name"]
            if row.get("state") == "UNAVAILABLE" and row.get("reason", "unloaded") != "unloaded":
                # Triton remembers a failure for ever.
                if "version" in row and self._was_taken_back(name, row["version"]):
                    continue
                row["reason"] = diagnosis.explained(self.stage.in_users_terms(row["reason"]), [])
            if "state" in row or not (
                name in folders or name in self.stage.releases or is_clutter(name)
            ):
                rows.append(row)
        for name in folders - {row["name"] for row in rows}:
            rows.append({"name": name})
            if error := self.error_of(name):
                rows[-1].update({"state": "UNAVAILABLE", "reason": str(error)})
        return sorted(rows, key=lambda row: row["name"])

    def drop_spent(self, core: capi.Server, suspects: Collection[str] = ()) -> None:
        """Remove what was staged for models that have neither a folder nor a loaded version."""
        with self.turns.take_free({*suspects, *self._leaving}) as names:
            rows = _native.model_index(core) if names else []
            live = {row["name"] for row in rows if row.get("state") not in (None, "UNAVAILABLE")}
            for name in names - live:
                self._leaving.discard(name)
                if not self.stage.locations_of(name):
                    self.stage.put(name, {})

    def _was_taken_back(self, name: str, version: str) -> bool:
        if name not in self.attempts:
            return not self.has_remote and not self.stage.is_exposed
        folders = (location.source / version for location in self.stage.locations_of(name))
        return not self.error_of(name) or not any(map(os.path.isdir, folders))


def differ(before: Mapping[Location, ModelFiles], after: Mapping[Location, ModelFiles]) -> bool:
    return before.keys() != after.keys() or any(before[k].differs_from(after[k]) for k in after)


def serving_names(core: capi.Server) -> set[str]:
    return {row["name"] for row in _native.model_index(core) if row.get("state") == "READY"}
