"""Store the machine code of kernels on disk, keyed by the source that it was compiled from.

numba's own cache watches only the file that defines a function, so it would serve stale code after an
edit to a callee. It also sets up the compiler before loading, which takes as long as importing numba,
and raises on a damaged file. This module uses numba's private serialization API in its place.
"""

import ast
import hashlib
import os
import pickle
import sys
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import compiler, serialize
from numba.core.caching import NullCache
from numba.core.runtime import rtsys

_IMPORT_ROOT = Path(__file__).parents[2]
_CHECKSUM_BYTES = 4


def install_cache(dispatcher: Any) -> None:
    """Give `dispatcher` a `KernelCache`. It compiles in each process if numba ignores the attribute."""
    dispatcher._cache = KernelCache(dispatcher.py_func)


class KernelCache(NullCache):
    """One file for each signature of `function`. A file that cannot be read or written is a cache miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # AttributeError here and below means that numba changed a private name.
        with suppress(OSError, AttributeError):
            content = self._get_path(signature, target_context.codegen()).read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if payload and checksum == _compute_checksum(payload):
                rtsys.initialize(target_context)
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError, AttributeError):
            if compile_result.library.has_dynamic_globals:  # addresses that are valid in this process only
                return
            path = self._get_path(signature, compile_result.codegen)
            payload = serialize.dumps(compile_result._reduce())
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
            try:
                temporary_path.write_bytes(_compute_checksum(payload) + payload)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        source_hash = hash_sources(Path(function.__code__.co_filename), _IMPORT_ROOT)
        # str() of a NamedTuple type omits its field names, which `source_hash` covers.
        key = source_hash, str(signature), codegen.magic_tuple(), numba.__version__, sys.version_info[:2]
        key_hash = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        file_name = f"{function.__module__}.{function.__name__}-{key_hash}.nbc"
        # A directory called "simkit" would shadow the package if the cache were on sys.path.
        return Path(numba.config.CACHE_DIR or user_cache, "simkit-kernels", file_name)


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES)


@cache
def hash_sources(path: Path, import_root: Path) -> str:
    """Hash the file at `path` and every file under `import_root` that it imports, directly or not."""
    source_hashes, pending = {}, [path]
    while pending:
        if (current := pending.pop()) not in source_hashes:
            source_hashes[current], imported_paths = _read_module(current, import_root)
            pending += imported_paths
    return hashlib.sha256(b"".join(sorted(source_hashes.values()))).hexdigest()


@cache
def _read_module(path: Path, import_root: Path) -> tuple[bytes, list[Path]]:
    """Return the hash of a module's source, and the files of the kernel modules that it imports."""
    source = path.read_bytes()
    package = path.parent.relative_to(import_root).parts if path.is_relative_to(import_root) else ()
    names = {name for name in _iter_imported_names(ast.parse(source), package) if "kernels" in name}
    bases = [import_root.joinpath(*name) for name in names]
    files = [file for base in bases for file in (base.with_suffix(".py"), base / "__init__.py")]
    return hashlib.sha256(source).digest(), [file for file in files if file.is_file()]


def _iter_imported_names(module: ast.Module, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield each dotted name that may be a module. Kernels can use top-level imports only."""
    for node in module.body:
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            anchor = package[: len(package) + 1 - node.level] if node.level else ()
            parent = (*anchor, *(node.module.split(".") if node.module else ()))
            yield parent
            yield from ((*parent, alias.name) for alias in node.names)
