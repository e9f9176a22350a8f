"""Which folders may import which, and that the declared libraries are those in use."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
FOLDERS = ("transforms", "pipelines", "templates")

# For each package, its folders and modules in rows. Each may import only those of earlier rows, so
# those of one row do not import one another. A package's `__init__` may import all of it.
ROWS = {
    "": ["transforms", "pipelines", "templates"],
    "transforms": [
        "errors",
        "cores temp_files secrets keepalive slow_warning timed_regex",
        "wording",
        "model",
        "state",
        "beam_compat",
        "commit",
        "routing",
        "evolution table_settings",
        "history_plan",
        "graph",
        "keep_history",
        "delivery map_changes",
        "mysql maxcompute reshaping formats",
    ],
    "transforms.mysql": [
        "config",
        "model",
        "ddl kernels",
        "client",
        "schema",
        "snapshot",
        "binlog",
        "state",
        "seek keyless",
        "tasks",
        "servers",
        "sdf",
        "source scripted",
    ],
    "transforms.maxcompute": [
        "settings kernels cache background",
        "types",
        "client",
        "tunnel",
        "tables",
        "operations",
        "history",
        "cdc rows",
        "sink",
    ],
    "pipelines": [
        "console jobfile",
        "status",
        "planning",
        "launch",
        "sync read_table verify trial",
        "local",
        "commands",
        "cli",
        "__main__",
    ],
    "templates": ["fetching", "beam_yaml dataflow"],
}
# An error can name its table. `names` imports nothing of the project, so there is no cycle.
EXCEPTIONS = {("transforms/errors.py", "beam_cdc.transforms.model.names.TableId")}


def imported_by(path):
    """Full dotted names, also of imports inside functions and of Cython's cimports."""
    package = ".".join(("beam_cdc", *path.parent.parts))
    for node in ast.walk(ast.parse((ROOT / path).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            module = module.replace("cython.cimports.beam_cdc", "beam_cdc")
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    paths = [path.relative_to(ROOT) for name in FOLDERS for path in (ROOT / name).rglob("*.py")]
    return [(path.as_posix(), name) for path in paths for name in imported_by(path)]


def member(package, name):
    """Returns the folder or module of a package that a dotted name lies in, if there is one."""
    prefix = f"beam_cdc.{package}." if package else "beam_cdc."
    return name.removeprefix(prefix).partition(".")[0] if name.startswith(prefix) else None


@pytest.mark.parametrize("package", ROWS)
def test_imports_go_only_to_earlier_rows(imports, package):
    row_of = {name: row for row, names in enumerate(ROWS[package]) for name in names.split()}
    row_of["__init__"] = len(ROWS[package])
    unlisted, upward = set(), []
    for path, name in imports:
        importer = member(package, f"beam_cdc.{path.removesuffix('.py').replace('/', '.')}")
        imported = member(package, name)
        if importer and importer not in row_of:
            unlisted.add(importer)
        elif importer and imported not in (None, importer) and (path, name) not in EXCEPTIONS:
            row = row_of.get(imported, row_of["__init__"])  # It may be a name of the `__init__`.
            if row >= row_of[importer]:
                upward.append(f"{path} imports {name}")
    assert unlisted == set(), "Give each a row in ROWS"
    assert upward == []


def test_only_the_commands_import_the_local_servers(imports):
    found = {path for path, name in imports if member("pipelines", name) == "local"}
    assert {path.split("/")[1] for path in found} == {"commands", "local"}


def test_the_declared_libraries_are_those_that_the_source_imports(imports):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["local"]
    modules = {name.partition(".")[0] for _, name in imports}
    modules -= {*sys.stdlib_module_names, "beam_cdc", "cython"}  # Cython's imports compile away.
    libraries = packages_distributions()
    used = {canonicalize_name(name) for module in modules for name in libraries[module]}
    assert used == {canonicalize_name(Requirement(line).name) for line in declared}
