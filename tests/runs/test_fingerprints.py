"""A fingerprint changes with the objective, and with nothing else."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from evovox.runs.fingerprints.files import fingerprint_command, fingerprint_source
from evovox.runs.fingerprints.objects import fingerprint_object, list_changes

IMPORTS = """
import argparse, collections, dataclasses, enum, functools, logging, random, re, threading
import numpy as np
"""
# Each source defines `f`. VALUE is replaced by 1, and then by 2.
EDITS = {
    "constant": "def f(x): return x * VALUE",
    "library call": "f = lambda x: np.logVALUE0(x)",
    "nested code": "def f(x): return [y * VALUE for y in x]",
    "default": "def f(x, scale=VALUE): return x * scale",
    "keyword default": "def f(x, *, scale=VALUE): return x * scale",
    "closure": "f = (lambda scale: lambda x: x * scale)(VALUE)",
    "global": "SCALE = VALUE\ndef f(x): return sum(y * SCALE for y in x)",
    "helper": "def g(x): return f(x) * VALUE\ndef f(x): return g(x)",
    "cached helper": "@functools.cache\ndef g(x): return VALUE\ndef f(x): return g(x)",
    "vectorize": "f = np.vectorize(lambda x: x * VALUE)",
    "singledispatch": "@functools.singledispatch\ndef f(x): return VALUE",
    "partial array": "a = np.zeros(9999); a[5000] = VALUE\nf = functools.partial(np.dot, b=a)",
    "partial shape": "f = functools.partial(np.dot, np.zeros(4).reshape(VALUE, -1))",
    "object array": "a = np.array([{}, VALUE], object)\nf = lambda x: a",
    "masked array": "a = np.ma.masked_equal([1, 2], VALUE)\nf = lambda x: a",
    "array method": "f = np.full(3, VALUE).dot",
    "long list": "a = [0] * 999 + [VALUE]\nf = lambda x: sum(a)",
    "large dictionary": "a = {k: [k // 998 * VALUE] for k in range(999)}\nf = lambda x: a[x]",
    "dictionary item": "a = {'scale': VALUE}\nf = lambda x: a['scale']",
    "defaultdict": "a = collections.defaultdict(int, b=VALUE)\nf = lambda x: a[x]",
    "seed": "rng = np.random.default_rng(VALUE)\nf = lambda x: rng.normal()",
    "set": "f = lambda x: x in {'a', 'b', VALUE}",
    "namespace": "a = argparse.Namespace(scale=VALUE)\nf = lambda x: a.scale",
    "getattr": "a = argparse.Namespace(scale=VALUE)\nf = lambda x: getattr(a, x)",
    "eval": "SCALE = VALUE\nf = lambda x: eval('SCALE')",
    "regular expression": "a = re.compile('VALUE')\nf = lambda x: a.match(x)",
    "enum": "class A(enum.Enum): B = VALUE\nf = lambda x: A.B.value",
    "namedtuple": "a = collections.namedtuple('A', 'b')(VALUE)\nf = lambda x: a.b",
    "function attribute": "def f(x): return f.scale\nf.scale = VALUE",
    "callable state": "class A:\n def __call__(self, x): return self.b\nf = A(); f.b = VALUE",
    "callable code": "class A:\n def __call__(self, x): return VALUE\nf = A()",
    "class attribute": "class A:\n b = VALUE\n def g(self, x): return self.b\nf = A().g",
    "classmethod": "class A:\n b = VALUE\n @classmethod\n def g(cls, x): return cls.b\nf = A.g",
    "instantiated class": "class A:\n def __init__(self): self.b = VALUE\nf = lambda x: A().b",
    "property": "class A:\n p = property(lambda s: s.b)\na = A(); a.b = VALUE\nf = lambda x: a.p",
    "self in nested code": (
        "class A:\n def g(self, x): return [self.b for _ in x]\na = A(); a.b = VALUE; f = a.g"
    ),
    "super": (
        "class A:\n def g(self, x): return self.b\n"
        "class B(A):\n def g(self, x): return super().g(x)\na = B(); a.b = VALUE; f = a.g"
    ),
    "slots": (
        "@dataclasses.dataclass(slots=True)\nclass A:\n b: int\n"
        "f = functools.partial(print, A(VALUE))"
    ),
    "unpicklable owner": (
        "class A:\n def __reduce__(self): raise TypeError\n"
        "a = A(); a.lock = threading.Lock(); a.b = VALUE\nf = lambda x: print(a)"
    ),
    "deep list": "a = [VALUE]\nfor _ in range(3000): a = [a]\nf = lambda x: a",
    "library object": (
        "from scipy.interpolate import CubicSpline\nf = CubicSpline([0, 1, 2], [0, VALUE, 0])"
    ),
    "numba": "import numba\n@numba.njit\ndef f(x): return x * VALUE",
}
UNRELATED_EDITS = {
    "docstring": "def f(x):\n 'VALUE'\n return x  # VALUE",
    "unused global": "BUDGET = VALUE\ndef f(x): return x",
    "unused option": "a = argparse.Namespace(scale=3, workers=VALUE)\nf = lambda x: a.scale",
    "unused item": "a = {'scale': 3, 'budget': VALUE}\nf = lambda x: a['scale']",
    "unused attribute": (
        "class A:\n def g(self, x): self.n += 1; return self.h()\n def h(self): return 0\n"
        " def solve(self): return VALUE\na = A(); a.n = 0; a.budget = VALUE; f = a.g"
    ),
    "random generator": "rng = np.random.default_rng()\nf = lambda x: rng.normal()",
}


def list_edited_components(source):
    fingerprints = []
    for value in "12":
        namespace = {"__name__": "script"}
        exec(IMPORTS + source.replace("VALUE", value), namespace)
        fingerprints.append(fingerprint_object(namespace["f"], "f"))
    return list_changes(*fingerprints)


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
def test_fingerprint_detects_edit(source):
    assert list_edited_components(source)


@pytest.mark.parametrize("source", UNRELATED_EDITS.values(), ids=UNRELATED_EDITS)
def test_fingerprint_ignores_unrelated_edit(source):
    assert list_edited_components(source) == []


def test_fingerprint_names_changed_component():
    assert list_edited_components(EDITS["global"]) == ["f.SCALE"]


def run_script(path, hash_seed=0):
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed), "PYTHONDONTWRITEBYTECODE": "1"}
    return json.loads(subprocess.check_output([sys.executable, path], env=environment))


@pytest.mark.slow
def test_fingerprint_is_equal_in_new_process_after_script_moved(tmp_path):
    unstable_values = """
        import scipy.optimize, scipy.stats
        @dataclasses.dataclass(frozen=True)
        class Item:
            name: str
        names = {"alpha", "beta", "gamma", "delta", "epsilon"}
        values = [
            names, {name: 1 for name in names}, {Item(name) for name in names}, object(),
            {Item(name): name for name in names}, logging.getLogger(__name__), threading.Lock(),
            random.Random(), random.random, np.random.rand, scipy.stats.norm(1), sys.stdout,
        ]
        f = lambda x: (values, __file__)
        objectives += [f, scipy.optimize.rosen, np.linalg.norm]
        print(json.dumps([fingerprint_object(objective, "f") for objective in objectives]))
    """
    sources = [IMPORTS + source.replace("VALUE", "1") for source in EDITS.values()]
    script = (
        f"{IMPORTS}import json, sys\n"
        "from evovox.runs.fingerprints.objects import fingerprint_object\n"
        f"objectives = [exec(s, n := {{'__name__': __name__}}) or n['f'] for s in {sources!r}]\n"
        + textwrap.dedent(unstable_values)
    )
    (tmp_path / "first.py").write_text(script)
    (tmp_path / "moved").mkdir()
    (tmp_path / "moved/second.py").write_text(f"\n\n{script}")
    assert run_script(tmp_path / "first.py", 1) == run_script(tmp_path / "moved/second.py", 2)


def test_fingerprint_detects_edit_in_helper_module(tmp_path):
    (tmp_path / "script.py").write_text(
        "import json, helper\n"
        "from helper import scale\n"
        "from evovox.runs.fingerprints.objects import fingerprint_object\n"
        "def import_lazily(x):\n import lazy\n return lazy.scale(x)\n"
        "objectives = [lambda x: helper.scale(x), lambda x: scale(x), import_lazily]\n"
        "print(json.dumps([fingerprint_object(objective, 'f') for objective in objectives]))\n"
    )
    (tmp_path / "helper.py").write_text("import constants\nscale = lambda x: x * constants.GAIN")
    (tmp_path / "lazy.py").write_text("from helper import scale")
    fingerprints = []
    for gain in (1, 2):
        (tmp_path / "constants.py").write_text(f"GAIN = {gain}")
        fingerprints.append(run_script(tmp_path / "script.py"))
    assert [len(changes) for changes in map(list_changes, *fingerprints)] == [1, 1, 1]


@pytest.fixture
def metric_directory(tmp_path, monkeypatch):
    files = {
        "bin/score": f"#!{sys.executable}\nimport weights",
        "bin/weights.py": "",
        "bin/wrapper": '#!/bin/sh\nexec python "$(dirname "$0")/weights.py" "$@"',
        "score.py": "import numpy\nfrom package import metric",
        "package/__init__.py": "",
        "package/metric.py": "def score():\n from .constants import GAIN",
        "package/constants.py": "",
        "config.toml": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o700)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "edited_file"),
    [
        ([sys.executable, "score.py"], "score.py"),
        ([sys.executable, "score.py"], "package/constants.py"),
        ([sys.executable, "-m", "package.metric"], "package/constants.py"),
        ([sys.executable, "-c", "import score; score.main()"], "package/constants.py"),
        (["sh", "-c", 'python score.py "$@"', "x" * 999], "score.py"),
        (["score"], "bin/score"),
        (["bin/score"], "bin/weights.py"),
        (["env", "GAIN=1", "score"], "bin/score"),
        (["score", "--config=config.toml"], "config.toml"),
        (["wrapper"], "bin/weights.py"),
    ],
)
def test_command_fingerprint_detects_edited_file(metric_directory, arguments, edited_file):
    stored = fingerprint_command(arguments)
    assert fingerprint_command(arguments) == stored
    with (metric_directory / edited_file).open("a") as file:
        file.write("\nGAIN = 2")
    assert len(list_changes(stored, fingerprint_command(arguments))) == 1


def test_source_fingerprint_lists_user_modules_but_no_library(metric_directory):
    assert set(fingerprint_source(metric_directory / "score.py")) == {
        "file score.py",
        "file of module package",
        "file of module package.metric",
        "file of module package.constants",
    }
