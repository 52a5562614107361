"""Every name, argument and flag of a release still exists. Additions pass.

Running this file prints the record of the installed release. A released record is never remade.
"""

import dataclasses
import inspect
import json
import pkgutil
from pathlib import Path

import pytest
import typer

import kernwright as kw
from kernwright.cli.app import app

RECORDS = [json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("*.json"))]
DOCUMENTED = ["kernwright.expansion.KernelExpansion"]
# Of kernels, solvers and their rows, only what the manual tells an author to define or call is public.
AUTHORED = {
    *("prepare", "embed", "forward", "penalty", "diagonal", "remark", "positive", "embed_all", "block"),
    *("check", "memory", "solve", "get_params", "set_params", "x", "y", "features", "weights", "mean"),
}


def arguments_of(thing):
    """Each argument's kind and default, in order."""
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, BaseException)):
        return {}
    found = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters
    return {
        name: [it.kind.name.lower(), None if it.default is it.empty else repr(it.default)]
        for name, it in found.items()
        if name != "self"
    }


def members_of(kind):
    """A class's public methods, properties and fields, but not those that other libraries give it."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("kernwright")]
    fields = [it.name for it in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    names = {*fields, *(name for base in ours for name in vars(base))}
    return {name for name in names if not name.startswith("_") and not name.startswith("set_")}


def public_names():
    modules = {f"kernwright.{name}": getattr(kw, name) for name in kw.__all__}
    paths = [path for path, found in modules.items() if not inspect.ismodule(found)]
    paths += [f"{path}.{name}" for path, found in modules.items() for name in getattr(found, "__all__", ())]
    for path in [*paths, *DOCUMENTED]:
        found = pkgutil.resolve_name(path)
        arguments = arguments_of(found)
        yield path, dict(list(arguments.items())[:3]) if path.endswith(".Data") else arguments
        if inspect.isclass(found) and path not in DOCUMENTED:
            authored = path.startswith(("kernwright.kernels.", "kernwright.solvers."))
            for name in sorted(members_of(found) & AUTHORED if authored else members_of(found)):
                member = getattr(found, name, None)
                if inspect.isfunction(member) or name not in arguments:
                    yield f"{path}:{name}", arguments_of(member)


def flags():
    """For each command, its flags, and its arguments by position."""
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [it for it in command.params if it.param_type_name == "argument"]
        for it in command.params:
            facts = {"default": str(it.default), "required": it.required, "multiple": it.multiple}
            facts["takes_value"] = not getattr(it, "is_flag", False)
            names = [f"#{arguments.index(it)}"] if it in arguments else [*it.opts, *it.secondary_opts]
            yield from ((f"{name} {flag}", facts) for flag in names)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["version"])
def test_names_keep_their_arguments(record):
    for name, released in record["names"].items():
        path, _, member = name.partition(":")
        found = pkgutil.resolve_name(path)
        if member:
            assert member in members_of(found) or hasattr(found, member), name
            found = getattr(found, member, None)
        now = arguments_of(found)
        for position, (argument, (kind, default)) in enumerate(released.items()):
            if kind.startswith("var_"):
                continue
            assert argument in now, f"{name} lost {argument}"
            assert default in (None, now[argument][1]), f"{name} changed the default of {argument}"
            if kind != "keyword_only":
                assert (list(now)[position], now[argument][0]) == (argument, kind), f"{name} moved {argument}"
        for argument, (kind, default) in now.items():
            assert argument in released or default or kind.startswith("var_"), f"{name} needs {argument}"


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["version"])
def test_commands_keep_their_flags(record):
    now = dict(flags())
    assert {flag: now.get(flag) for flag in record["flags"]} == record["flags"]
    commands = {flag.split()[0] for flag in record["flags"]}
    required = {flag for flag in now if now[flag]["required"] and flag.split()[0] in commands}
    assert required <= record["flags"].keys()


if __name__ == "__main__":
    names, options = (
        ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in part)
        for part in (public_names(), flags())
    )
    print(f'{{"version": "{kw.__version__}",\n"names": {{\n{names}\n}},\n"flags": {{\n{options}\n}}}}')
