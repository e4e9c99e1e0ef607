"""The step for a GPU, on a stand-in: tensors that claim another device, and refuse to mix with the CPU's."""

from contextlib import nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

import crossward
from helpers import SURVIVAL, cohort, followed, on_frames, on_table, rewrite

aten, OTHER = torch.ops.aten, torch.device("meta")
# As on a GPU, these take a CPU's indices, or copy between devices.
MAY_MIX = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_, aten.copy_)
pytestmark = pytest.mark.filterwarnings("ignore:.*non-meta parameter")


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        own = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=OTHER
        )
        own.held = held
        return own

    @classmethod
    def __torch_dispatch__(cls, function, types, given=(), options=None):
        options = options or {}
        tensors = [own for own in tree_leaves((given, options)) if isinstance(own, torch.Tensor)]
        here = [own for own in tensors if not isinstance(own, cls) and own.dim()]
        is_there = any(isinstance(own, cls) for own in tensors)
        may_mix = function.overloadpacket in MAY_MIX and (
            isinstance(given[0], cls) or function.overloadpacket is aten.copy_
        )
        assert may_mix or not (here and is_there), f"{function} mixes devices"
        if options.get("device"):
            is_there, options = (
                options["device"] == OTHER,
                options | {"device": torch.device("cpu")},
            )
        wrappers = {id(own.held if isinstance(own, cls) else own): own for own in tensors}
        found = function(
            *tree_map_only(cls, lambda own: own.held, given),
            **tree_map_only(cls, lambda own: own.held, options),
        )
        if is_there and torch.Tag.inplace_view in function.tags:
            return return_and_correct_aliasing(function, given, options, cls(found))
        if function._schema.is_mutable:
            return tree_map_only(torch.Tensor, lambda own: wrappers.get(id(own), own), found)
        return tree_map_only(torch.Tensor, cls, found) if is_there else found

    def tolist(self):
        return self.held.tolist()

    def new_tensor(self, data):
        return Elsewhere(self.held.new_tensor(data))

    def __deepcopy__(self, memo):
        copy = Elsewhere(self.held.clone()).requires_grad_(self.requires_grad)
        copy.__dict__ = self.__dict__ | copy.__dict__
        return copy


class Creating(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, given=(), options=None):
        return Elsewhere.__torch_dispatch__(function, types, given, options)


class FromLists(TorchFunctionMode):
    def __torch_function__(self, function, types, given=(), options=None):
        if function is torch.tensor and (options or {}).get("device") == OTHER:
            return Elsewhere(function(*given, **options | {"device": "cpu"}))
        return function(*given, **options or {})


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch):
    monkeypatch.setattr("crossward.nn.network.choose_device", lambda *_, **__: OTHER)
    monkeypatch.setattr(torch, "get_device_module", lambda _: torch)
    monkeypatch.setattr(torch, "autocast", lambda *_: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    with FromLists(), Creating():
        yield


BRIEF = {"training": {"max_steps": 2}, "pretraining": {"steps": 1}, "objective": {"fade": False}}


def train(study, method):
    model = crossward.train(study, method=method)
    assert all(weight.device == OTHER for weight in model.predictor.predictor.network.parameters())
    assert model.explain()["importance"].sum() > 0
    return model


def two_sites(stays):
    return stays.filter(stays["site"] > stays["site"].min())


def test_the_stand_in_refuses_what_a_gpu_would():
    with pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(2, device=OTHER) + torch.ones(2)


@pytest.mark.parametrize(
    ("method", "network", "at"),
    [
        *((method, {}, "24h") for method in ("irm", "vrex", "coral", "group_dro")),
        ("masked", {"tokens": "event", "width": 8}, "24h"),
        *(
            (method, {"size": "medium", "width": 8}, {"every": "48h"})
            for method in ("practice_invariant", "contrastive")
        ),
    ],
)
def test_each_objective(method, network, at):
    stays, events = cohort(200)
    train(
        on_frames(
            two_sites(stays),
            events,
            network=network,
            task={"kind": "mortality", "predict_at": at},
            **BRIEF,
        ),
        method,
    )


@pytest.mark.parametrize(
    "task",
    [SURVIVAL, {"kind": "continuous", "label": "time"}, {"kind": "classes", "label": "event"}],
)
def test_each_outcome_and_fine_tuning(task, monkeypatch):
    monkeypatch.setattr("crossward.nn.fine_tuning.MOST_STEPS", 1)
    model = train(study := on_table(two_sites(followed()), task, **BRIEF), "practice_invariant")
    assert (
        "fine_tune"
        in crossward.adapt(model, study, updates=["fine_tune"]).recalibrations[-1]["weights"]
    )


@pytest.mark.parametrize("method", ["practice_invariant", "masked"])
def test_recordings(method, tmp_path):
    study = crossward.simulate(
        tmp_path, hospitals=2, subjects=50, signal=True, image=True, note=True
    )
    train(rewrite(study, **BRIEF, images={"size": 32}), method)
