"""`frozen` against the standard library's frozen dataclasses."""

import copy
import dataclasses
import inspect
import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError, dataclass, field, replace

import pytest

from gpuyard.errors import Refused
from gpuyard.frozen import frozen
from gpuyard.plan.value import Plan
from tests.support.project import ROOT


def define(decorator):
    @decorator
    class Base:
        name: str
        size: int = 1
        tags: list = field(default_factory=list, compare=False)
        secret: str = field(default="", repr=False)

        def __post_init__(self):
            if self.size < 0:
                raise Refused("negative")

    @decorator
    class Child(Base):
        more: int = 2

    return Base, Child


@pytest.mark.parametrize(
    "question",
    [
        lambda Base, _: repr(Base("a", secret="s")),
        lambda Base, _: [Base("a") == other for other in (Base("a", tags=[1]), Base("b"), ("a", 1, ""))],
        lambda Base, _: hash(Base("a", tags=[1])),
        lambda Base, _: Base("a").tags is Base("a").tags,
        lambda Base, _: dataclasses.asdict(replace(Base("a"), size=3)),
        lambda Base, _: (str(inspect.signature(Base)), Base.__match_args__, repr(Base.__dataclass_params__)),
        lambda Base, Child: (repr(Child("a", more=3)), repr(Base("a")), Child("a") == Base("a")),
        lambda Base, _: type("Plain", (Base,), {})("a").size,
        lambda Base, _: vars(dataclasses.make_dataclass("Own", [("own", int, 5)], bases=(Base,), frozen=True)("a")),
    ],
)
def test_it_answers_as_a_frozen_dataclass_does_whichever_method_is_used_first(question):
    assert question(*define(frozen)) == question(*define(dataclass(frozen=True)))


@pytest.mark.parametrize("kind", define(frozen))
def test_it_refuses_what_a_frozen_dataclass_does(kind):
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'name'"):
        kind()
    with pytest.raises(Refused):
        kind("a", -1)
    with pytest.raises(FrozenInstanceError):
        kind("a").size = 2
    with pytest.raises(FrozenInstanceError):
        del kind("a").size


def test_a_method_that_the_class_has_is_kept():
    @frozen
    class Hidden:
        password: str

        def __repr__(self):
            return "***"

    assert repr(Hidden("secret")) == "***"


def test_a_value_can_be_copied_and_pickled():
    plan = Plan("run", "name", "true")
    assert copy.deepcopy(plan) == pickle.loads(pickle.dumps(plan)) == plan


def test_a_supervisors_imports_compile_few_methods():
    """With `dataclass(frozen=True)` for its classes, it would be about 400."""
    script = """if True:
        import sys
        compiled = []
        sys.addaudithook(lambda event, what: event == "compile" and what[1] == "<string>" and compiled.append(1))
        import gpuyard.worker.supervisor
        print(len(compiled))"""
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)) < 100
