"""Static analysis of the variables, attributes, items and modules that a code object uses."""

import dis
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_IGNORED_OPERATIONS = ("COPY", "EXTENDED_ARG", "NOP")


class _Access(NamedTuple):
    """The expression `.key` if `is_attribute`, and `[key]` otherwise."""

    is_attribute: bool
    key: Any


# `config.limits["low"]` has two accesses. An empty chain uses the whole value.
AccessChain: TypeAlias = tuple[_Access, ...]


class CodeReferences(NamedTuple):
    """The access chains by variable name, and the import statements."""

    global_chains: dict[str, list[AccessChain]]
    local_chains: dict[str, list[AccessChain]]  # parameters and closure variables included
    imports: list[tuple[str, tuple[str, ...]]]  # the module with leading dots, and its `from` list


def find_references(code: CodeType) -> CodeReferences:
    """Find what `code` and the functions nested in it read.

    An instruction sequence that is not recognised counts as a use of the whole variable.
    """
    references = CodeReferences(defaultdict(list), defaultdict(list), [])
    for nested in _iterate_code_objects(code):
        instructions = [
            instruction
            for instruction in dis.get_instructions(nested)
            if instruction.opname not in _IGNORED_OPERATIONS
        ]
        for index, instruction in enumerate(instructions):
            operation, argument = instruction.opname, instruction.argval
            if operation == "IMPORT_NAME":
                level, names = (load.argval for load in instructions[index - 2 : index])
                references.imports.append(("." * level + argument, names or ()))
            elif operation in _GLOBAL_LOADS:
                references.global_chains[argument] += _read_chain(instructions, index + 1)
            elif "LOAD_FAST" in operation or ("LOAD" in operation and "DEREF" in operation):
                # From Python 3.13, one instruction can name two variables.
                *other_names, name = argument if isinstance(argument, tuple) else (argument,)
                for other_name in other_names:
                    references.local_chains[other_name].append(())
                references.local_chains[name] += _read_chain(instructions, index + 1)
    return references


def list_instructions(code: CodeType) -> list[Any]:
    """List the signature and instructions of `code`, without file name, lines or docstring."""
    return [
        (code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_exceptiontable),
        *(
            (
                instruction.opname,
                code.co_consts[instruction.arg or 0]
                if instruction.opcode in dis.hasconst
                else instruction.argval,
            )
            for instruction in dis.get_instructions(code)
        ),
    ]


def list_string_constants(code: CodeType) -> list[str]:
    """List the string literals of `code` and of the functions nested in it."""
    return [
        constant
        for nested in _iterate_code_objects(code)
        for constant in nested.co_consts
        if isinstance(constant, str)
    ]


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_objects(constant)


def _read_chain(instructions: list[dis.Instruction], start: int) -> list[AccessChain]:
    """Return the chain that begins at index `start`, or none if it only assigns an attribute."""
    chain = []
    pairs = pairwise(islice(instructions, start, None))
    for current, following in pairs:
        is_subscript = following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"
        if current.opname in _ATTRIBUTE_LOADS:
            chain.append(_Access(True, current.argval))
        elif current.opname in _CONSTANT_LOADS and is_subscript:
            chain.append(_Access(False, current.argval))
            next(pairs, None)
        elif current.opname == "STORE_ATTR" and not chain:
            return []
        else:
            break
    return [tuple(chain)]
