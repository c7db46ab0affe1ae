"""Fingerprints of Python objects: a function with all the code and data that it can reach.

Pickle is unsuitable: it stores importable functions by name, and its bytes depend on hash
randomisation, object identity and file paths.
"""

import copyreg
import hashlib
import inspect
import sys
from argparse import Namespace
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import PurePath
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeAlias

import numpy as np

from evovox.runs.fingerprints.bytecode import (
    AccessChain,
    find_references,
    list_instructions,
    list_string_constants,
)
from evovox.runs.fingerprints.files import (
    DIGEST_LENGTH,
    Fingerprint,
    fingerprint_data_file,
    fingerprint_imports,
    is_library_path,
    resolve_import,
)

_Children: TypeAlias = list[tuple[str, Any]]  # each with the suffix that it adds to the name
_Description: TypeAlias = tuple[Any, _Children]  # a value's own content, and the values inside it

_SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})
# Their objects hold clocks, handles or entropy, which differ in every process.
_OPAQUE_MODULES = (
    *("_io", "concurrent", "distributed", "logging", "multiprocessing", "numpy.random"),
    *("os", "queue", "random", "rich", "tempfile", "threading", "tqdm"),
)
# Above these limits, the values inside a container share its digest.
_MAX_NAMED_SCALARS = 16
_MAX_NAMED_CHILDREN = 256
_MAX_NAME_LENGTH = 400
_UNDEFINED = "<undefined>"
_IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which built-in types have


def fingerprint_object(value: Any, name: str) -> Fingerprint:
    """Fingerprint a function or any other object, identically in every process.

    A function includes its bytecode, defaults, closure, the globals that it reads, and the same
    for each function and class of the user's that those lead to. Library code counts by name. A
    string or path that names an existing file includes the file's content.

    Args:
        value: The object. It is not called.
        name: The prefix of each component's name, as "function" in "function.SCALE".

    Returns:
        One digest for each component. A component's digest covers which children it has.
    """
    traversal = _Traversal(value)
    fingerprint = traversal.compute_digests(name)
    for path in traversal.strings:
        fingerprint |= fingerprint_data_file(path)
    return fingerprint


def digest_object(value: Any) -> str:
    """Reduce `value` to one hexadecimal digest, in which strings do not refer to files."""
    components = sorted(_Traversal(value).compute_digests("").items())
    return hashlib.sha256(ascii(components).encode()).hexdigest()[:DIGEST_LENGTH]


def list_changes(stored: Fingerprint, current: Fingerprint) -> list[str]:
    """List the components that both fingerprints have, with different digests."""
    return [name for name, digest in stored.items() if current.get(name, digest) != digest]


class _Traversal:
    """A breadth-first traversal of an object graph, which cannot reach the recursion limit."""

    def __init__(self, root: Any) -> None:
        self.strings: set[str] = set()  # each may be the name of a data file
        self._files: Fingerprint = {}
        target = root
        while isinstance(target, partial):
            target = target.func
        # The objective's own package counts as the user's code even where it is installed.
        package = str(getattr(target, "__module__", None)).partition(".")[0]
        is_builtin = package in (*sys.stdlib_module_names, "evovox", "numpy")
        self._root_package = None if is_builtin else package
        self._user_modules: dict[str, bool] = {}
        call = inspect.getattr_static(type(root), "__call__", None)
        is_callable_instance = isinstance(call, FunctionType) and self._is_user_type(type(root))
        self._root = MethodType(call, root) if call and is_callable_instance else root

    def compute_digests(self, root_name: str) -> Fingerprint:
        digests: dict[str, Any] = defaultdict(hashlib.sha256)
        counts: dict[str, int] = defaultdict(int)
        visited: dict[Any, tuple[str, Any]] = {}  # holds each value, or its id could be reused
        pending = deque([(root_name, self._root, True)])
        while pending:
            name, value, names_children = pending.popleft()
            counts[name] += 1
            identity = _get_identity(value)
            if identity in visited:
                digests[name].update(ascii(visited[identity][0]).encode())
                continue
            if identity is not None:
                visited[identity] = f"{name} {counts[name]}", value
            content, children = self._describe(value)
            if isinstance(content, np.ndarray):
                digests[name].update(f"{content.dtype.descr} {content.shape}".encode())
                digests[name].update(np.ascontiguousarray(content).reshape(-1).view(np.uint8))
            else:
                digests[name].update(ascii((content, [label for label, _ in children])).encode())
            names_children &= len(children) <= _MAX_NAMED_CHILDREN and len(name) < _MAX_NAME_LENGTH
            pending.extend(
                (name + label if names_children else name, child, names_children)
                for label, child in children
            )
        components = {name: digest.hexdigest()[:DIGEST_LENGTH] for name, digest in digests.items()}
        return components | self._files

    def _is_user_module(self, name: str) -> bool:
        if name not in self._user_modules:
            package = name.partition(".")[0]
            attributes = getattr(sys.modules.get(package), "__dict__", {})
            path = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
            is_library = is_library_path(path) if path else package in sys.stdlib_module_names
            self._user_modules[name] = package in ("__main__", self._root_package) or not is_library
        return self._user_modules[name]

    def _is_user_type(self, cls: type) -> bool:
        module = str(cls.__module__)
        # `exec` and `dataclasses.make_dataclass` assign these modules to the user's classes.
        if module in ("builtins", "types") and not cls.__flags__ & _IMMUTABLE_TYPE_FLAG:
            return not hasattr(sys.modules[module], cls.__name__)
        return self._is_user_module(module)

    def _describe(self, value: Any) -> _Description:
        cls = type(value)
        if cls is str or isinstance(value, PurePath):
            self.strings.add(str(value))
            return str(value), []
        if cls in _SCALAR_TYPES:
            return hashlib.sha256(value).digest() if cls is bytes else value, []
        if cls in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            array = np.asarray(value)
            return (array.shape, [("", array.tolist())]) if array.dtype.hasobject else (array, [])
        if cls in (list, tuple):
            return cls.__name__, _list_elements(value)
        if cls in (set, frozenset):
            return "set", _list_elements(sorted(value, key=_format_key))
        if cls in (dict, MappingProxyType):
            return "dict", _list_items(value)
        if cls is memoryview:
            return np.asarray(value), []
        if cls is CodeType:
            self.strings.update(list_string_constants(value))
            return _flatten_code(value), []
        if cls is FunctionType:
            return self._describe_function(value)
        if cls is MethodType:
            return self._describe_method(value)
        if cls in (staticmethod, classmethod):
            return cls.__name__, [(".__func__", value.__func__)]
        if cls in (property, cached_property):
            return "property", [(".getter", value.fget if cls is property else value.func)]
        if isinstance(value, ModuleType):
            is_user_module = self._is_user_module(value.__name__)
            return value.__name__, _list_attributes(vars(value)) if is_user_module else []
        if isinstance(value, type):
            if not self._is_user_type(value):
                return (str(value.__module__).partition(".")[0], value.__qualname__), []
            return "class", [(".__bases__", value.__bases__), *_list_attributes(vars(value))]
        return self._describe_instance(value)

    def _describe_function(self, function: FunctionType) -> _Description:
        code = function.__code__
        namespace = function.__globals__
        closure = dict(
            zip(code.co_freevars, map(_read_cell, function.__closure__ or ()), strict=True)
        )
        if not self._is_user_module(str(namespace.get("__name__"))):
            # What a library's decorator or factory returns holds the user's values in its closure.
            is_importable = not self._is_user_module(str(function.__module__)) and (
                "<locals>" not in function.__qualname__ and not hasattr(function, "__wrapped__")
            )
            return function.__qualname__, [] if is_importable else _list_attributes(closure)
        references = find_references(code)
        children: _Children = [
            (".__code__", code),
            (".__defaults__", function.__defaults__),
            (".__kwdefaults__", function.__kwdefaults__),
        ]
        for name, value in closure.items():
            children += self._follow_chains(f".{name}", value, references.local_chains[name])
        for name, chains in references.global_chains.items():
            if not _is_dunder(name):
                children += self._follow_chains(f".{name}", namespace.get(name, _UNDEFINED), chains)
        if references.global_chains.keys() & {"eval", "globals"}:
            children.append((".__globals__", dict(_list_attributes(namespace))))
        for module, names in references.imports:
            package = namespace.get("__package__") or ""
            self._files |= fingerprint_imports(resolve_import(module, names, package))
        return "function", [*children, (".__dict__", dict(_list_attributes(vars(function))))]

    def _describe_method(self, method: MethodType) -> _Description:
        """Include only the attributes of `self` that the method reads, where that is known."""
        function = method.__func__
        chains: list[AccessChain] = [()]
        if isinstance(function, FunctionType) and function.__code__.co_argcount:
            references = find_references(function.__code__)
            if not references.global_chains.keys() & {"super", "locals", "vars", "eval"}:
                chains = references.local_chains[function.__code__.co_varnames[0]]
        attributes = self._follow_chains(".self", method.__self__, chains)
        return "method", [(".__func__", function), *attributes]

    def _describe_instance(self, value: Any) -> _Description:
        cls = type(value)
        children: _Children = [(".__class__", cls)]
        attributes = getattr(value, "__dict__", {})
        if not self._is_user_type(cls):
            if cls is np.random.Generator:
                # An unseeded generator has 128 bits of entropy from the operating system.
                seed = getattr(value.bit_generator.seed_seq, "entropy", None)
                return seed if isinstance(seed, int) and seed < 2**64 else "unseeded", []
            if f"{cls.__module__}.".startswith(tuple(f"{name}." for name in _OPAQUE_MODULES)):
                return "opaque", []
            if "__wrapped__" in attributes and not isinstance(value, partial):
                # The caches and compiled code of `functools.cache`, Numba and JAX are derived.
                return "wrapper", [(".__wrapped__", attributes["__wrapped__"])]
        try:
            if str(cls.__module__).startswith("torch") and hasattr(cls, "numpy"):
                return value.numpy(force=True), []  # a pickled tensor contains its address
            reducer = copyreg.dispatch_table.get(cls)
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # a lock, a connection or another object that cannot be pickled
            return "unpicklable", children + _list_attributes(attributes)
        if isinstance(reduced, str):
            return reduced, children
        _, arguments, state, elements, items = (*reduced, None, None, None)[:5]
        if isinstance(value, set | frozenset):
            arguments = frozenset(value)
        children.append((".__args__", arguments))
        is_namespace = type(state) is dict and all(type(key) is str for key in state)
        children += _list_attributes(state) if is_namespace else [(".__state__", state)]
        children += _list_elements(list(elements or ()))
        if isinstance(value, OrderedDict):
            children.append((".keys()", list(value)))
        return "instance", children + _list_items(dict(items or ()))

    def _follow_chains(self, label: str, value: Any, chains: Iterable[AccessChain]) -> _Children:
        """Narrow `value` to the parts that `chains` read, as `args` to `args.scale`."""
        return list(dict(self._follow_chain(label, value, chain) for chain in chains).items())

    def _follow_chain(self, label: str, value: Any, chain: AccessChain) -> tuple[str, Any]:
        for is_attribute, key in chain:
            try:
                value = self._get_attribute(value, key) if is_attribute else _get_item(value, key)
            except LookupError:
                break
            label += f".{key}" if is_attribute else f"[{_format_key(key)}]"
        return label, value

    def _get_attribute(self, owner: Any, name: str) -> Any:
        """Look up an attribute without running user code, or raise LookupError."""
        cls = type(owner)
        if cls is ModuleType and self._is_user_module(owner.__name__):
            return vars(owner)[name]
        is_inspectable = cls in (Namespace, SimpleNamespace) or self._is_user_type(cls)
        has_hook = isinstance(cls.__getattribute__, FunctionType) or hasattr(cls, "__getattr__")
        if not is_inspectable or has_hook or _is_dunder(name) or isinstance(owner, type):
            raise LookupError(name)
        member = inspect.getattr_static(cls, name, None)
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            return getter and MethodType(getter, owner)
        if isinstance(member, MemberDescriptorType):
            return getattr(owner, name, _UNDEFINED)
        if isinstance(member, FunctionType) and name not in getattr(owner, "__dict__", ()):
            return MethodType(member, owner)
        if hasattr(type(member), "__get__") and not isinstance(member, staticmethod):
            raise LookupError(name)
        return inspect.getattr_static(owner, name, _UNDEFINED)


def _get_item(container: Any, key: Any) -> Any:
    if type(container) is dict and type(key) in _SCALAR_TYPES:
        return container.get(key, _UNDEFINED)
    if type(container) in (list, tuple) and type(key) is int:
        return container[key]
    raise LookupError(key)


def _get_identity(value: Any) -> Any:
    """Return None for a value that cannot start a cycle, and whose sharing is incidental."""
    cls = type(value)
    if cls is MethodType:
        return id(value.__func__), id(value.__self__)
    is_immutable = cls in _SCALAR_TYPES or cls in (tuple, frozenset, CodeType)
    is_numeric = isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject
    return None if is_immutable or is_numeric else id(value)


def _read_cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNDEFINED


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _flatten_code(code: CodeType) -> str:
    return _format_key(tuple(list_instructions(code)))


def _list_attributes(namespace: Any) -> _Children:
    """Skip metadata such as `__file__` and `__doc__`, but not methods such as `__call__`."""
    return [
        (f".{name}", value)
        for name, value in sorted(namespace.items(), key=lambda item: item[0])
        if not _is_dunder(name) or (callable(value) and name != "__annotate_func__")
    ]


def _list_elements(sequence: Any) -> _Children:
    if len(sequence) > _MAX_NAMED_SCALARS and _SCALAR_TYPES.issuperset(map(type, sequence)):
        return [("", ascii(list(sequence)))]
    # With the length in its name, an element of a list that has grown is a new component.
    return [(f"[{index} of {len(sequence)}]", value) for index, value in enumerate(sequence)]


def _list_items(mapping: Any) -> _Children:
    """Sort by key, because a dictionary that is built from a set has a random order."""
    items = sorted(((_format_key(k), k, x) for k, x in mapping.items()), key=lambda item: item[0])
    children = []
    for label, key, value in items:
        if type(key) not in _SCALAR_TYPES:
            children.append((f".key({label})", key))
        children.append((f"[{label}]", value))
    return children


def _format_key(value: Any, depth: int = 2) -> str:
    """Format a constant, dictionary key or set element without addresses or hash order."""
    if type(value) in _SCALAR_TYPES or isinstance(value, np.generic | slice):
        return ascii(value)
    if isinstance(value, tuple | frozenset):
        parts = [_format_key(part, depth) for part in value]
        return f"({', '.join(parts if isinstance(value, tuple) else sorted(parts))})"
    if isinstance(value, CodeType):
        return _flatten_code(value)
    if isinstance(value, type | FunctionType):
        return value.__qualname__
    cls: Any = type(value)
    if not hasattr(value, "__dict__") and cls.__repr__ is not object.__repr__:
        return ascii(value).partition(" at 0x")[0]
    attributes = _list_attributes(getattr(value, "__dict__", {})) if depth else []
    return cls.__qualname__ + "".join(k + _format_key(x, depth - 1) for k, x in attributes)
