"""A copy-on-write view of the file system: writes go to a scratch directory, and reads see them."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import local
from typing import Any, Literal, Self
from urllib.parse import quote, unquote, urlsplit

from simkit.leakage.tracing.runtime.patching import Function, Patcher

type Access = Literal["read", "create", "update", "mode"]

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND

# Functions that open files in compiled code: the access, and the position and the name of the path parameter.
# With "mode", the next parameter gives the access.
_PATH_PARAMETERS: dict[str, tuple[Access, int, str]] = {
    "builtins:open": ("mode", 0, "file"),
    "os:open": ("mode", 0, "path"),
    "os:stat": ("read", 0, "path"),
    "os:lstat": ("read", 0, "path"),
    "os:access": ("read", 0, "path"),
    "os:readlink": ("read", 0, "path"),
    "os:listxattr": ("read", 0, "path"),
    "os:getxattr": ("read", 0, "path"),
    "os:chmod": ("update", 0, "path"),
    "os:chown": ("update", 0, "path"),
    "os:utime": ("update", 0, "path"),
    "os:truncate": ("update", 0, "path"),
    "os:setxattr": ("update", 0, "path"),
    "os:symlink": ("create", 1, "dst"),
    "numpy.lib._datasource:open": ("mode", 0, "path"),  # holds the original `open` in a dict
    "h5py:File.__init__": ("mode", 1, "name"),
    "tables:open_file": ("mode", 0, "filename"),
    "duckdb:connect": ("update", 0, "database"),
    "pyarrow:OSFile": ("mode", 0, "path"),
    "pyarrow:memory_map": ("mode", 0, "path"),
    "pyarrow:input_stream": ("read", 0, "source"),
    "pyarrow:output_stream": ("create", 0, "source"),
    "pyarrow.csv:read_csv": ("read", 0, "input_file"),
    "pyarrow.csv:write_csv": ("create", 1, "output_file"),
    "pyarrow.feather:read_table": ("read", 0, "source"),
    "pyarrow.feather:write_feather": ("create", 1, "dest"),
    "pyarrow.ipc:RecordBatchFileWriter.__init__": ("create", 1, "sink"),
    "pyarrow.ipc:RecordBatchStreamWriter.__init__": ("create", 1, "sink"),
    "pyarrow.ipc:RecordBatchFileReader.__init__": ("read", 1, "source"),
    "pyarrow.dataset:dataset": ("read", 0, "source"),
    "pyarrow.dataset:write_dataset": ("update", 1, "base_dir"),
    "pyarrow.parquet.core:ParquetFile.__init__": ("read", 1, "source"),
    "pyarrow.parquet.core:ParquetDataset.__init__": ("read", 1, "path_or_paths"),
    "pyarrow.parquet.core:ParquetWriter.__init__": ("create", 1, "where"),
    "polars:read_csv": ("read", 0, "source"),
    "polars:read_parquet": ("read", 0, "source"),
    "polars:DataFrame.write_csv": ("create", 1, "file"),
    "polars:DataFrame.write_parquet": ("create", 1, "file"),
    "lightgbm:Booster.__init__": ("read", 3, "model_file"),
    "lightgbm:Booster.save_model": ("create", 1, "filename"),
    "xgboost:Booster.load_model": ("read", 1, "fname"),
    "xgboost:Booster.save_model": ("create", 1, "fname"),
    "torch:save": ("create", 1, "f"),
}


def _get_access(mode: str | int) -> Access:
    if isinstance(mode, int):
        return "update" if mode & WRITE_FLAGS else "read"
    if "w" in mode:
        return "create"
    return "update" if set(mode) & set("ax+") else "read"


class _DirectoryEntry:
    """An `os.DirEntry` whose methods look at the overlay."""

    def __init__(self, directory: str, name: str) -> None:
        self.name, self.path = name, os.path.join(directory, name)

    def __fspath__(self) -> str:
        return self.path

    def __getattr__(self, name: str) -> Any:
        return getattr(Path(self.path), name)


class _DirectoryIterator:
    def __init__(self, entries: Iterator[_DirectoryEntry]) -> None:
        self._entries = entries

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _DirectoryEntry:
        return next(self._entries)

    def close(self, *exception: object) -> None:
        pass

    __enter__ = __iter__
    __exit__ = close


class Overlay:
    """Redirect the file operations of this process to `scratch_directory`."""

    def __init__(self, scratch_directory: str) -> None:
        self._scratch_directory = os.path.realpath(scratch_directory)
        self._deleted: set[str] = set()
        self._thread_state = local()

    def install_patches(self, patcher: Patcher) -> None:
        for target, parameter in _PATH_PARAMETERS.items():
            patcher.add_patch(target, partial(self._redirect_call, *parameter))
        handlers: dict[str, Function] = {
            "os:mkdir": self._make_directory,
            "os:remove": self._remove_path,
            "os:unlink": self._remove_path,
            "os:rmdir": self._remove_path,
            "os:rename": self._rename_path,
            "os:replace": self._rename_path,
            "os:link": self._link_path,
            "os:chdir": self._change_directory,
            "os:listdir": self._list_directory,
            "os:scandir": self._scan_directory,
            "shutil:rmtree": self._remove_tree,
            "sqlite3.dbapi2:connect": self._connect_database,
        }
        for target, handler in handlers.items():
            patcher.add_patch(target, handler)

    def is_private(self, path: str) -> bool:
        """Return whether the program may write to the absolute `path` directly."""
        is_device = path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/")
        return is_device or path.startswith(self._scratch_directory + os.sep)

    def get_copy_path(self, path: str) -> str:
        """Return the path in the scratch directory that stands for the absolute `path`."""
        return os.path.join(self._scratch_directory, "files", path.replace(":", "").lstrip(os.sep))

    @contextmanager
    def _suspend_redirection(self) -> Iterator[None]:
        was_suspended = getattr(self._thread_state, "is_suspended", False)
        self._thread_state.is_suspended = True
        try:
            yield
        finally:
            self._thread_state.is_suspended = was_suspended

    def _resolve_path(self, path: Any, follow_symlinks: bool = True) -> str | None:
        """Return the user's absolute path for `path`, or None if it needs no redirection."""
        if getattr(self._thread_state, "is_suspended", False):
            return None
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        text = os.fsdecode(path)
        if not text or "://" in text or text == ":memory:" or self.is_private(text):
            return None
        with self._suspend_redirection():
            parent, name = os.path.split(os.path.abspath(text))
            resolved = os.path.join(os.path.realpath(parent), name)
            if follow_symlinks:
                resolved = os.path.realpath(resolved)
        # The working directory is in the overlay if the program created it.
        if resolved.startswith(self.get_copy_path("")):
            return os.sep + resolved.removeprefix(self.get_copy_path(""))
        return None if self.is_private(resolved) else resolved

    def _is_deleted(self, path: str) -> bool:
        return bool(self._deleted) and not self._deleted.isdisjoint([path, *map(str, Path(path).parents)])

    def redirect_path(self, path: Any, access: Access) -> Any:
        """Return the path to use in place of `path`. For "update", copy the user's file first."""
        original = self._resolve_path(path)
        if original is None:
            return path
        copy = self.get_copy_path(original)
        if access != "read" and not os.path.isdir(os.path.dirname(original)):
            return copy  # the caller fails for the missing directory, or creates it
        with self._suspend_redirection():
            is_visible = os.path.exists(original) and not self._is_deleted(original)
            if access == "read":
                if is_visible and (os.path.isdir(original) or not os.path.lexists(copy)):
                    return original if self.is_private(os.getcwd()) else path
                return copy if os.path.lexists(copy) or self._is_deleted(original) else path
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            if is_visible and os.path.isdir(original):
                os.makedirs(copy, exist_ok=True)
            elif is_visible and access == "update" and not os.path.lexists(copy):
                shutil.copy2(original, copy)
        return copy

    def _redirect_call(
        self, access: Access, position: int, name: str, function: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        if kwargs.get("dir_fd") is not None:
            return function(*args, **kwargs)
        if access == "mode":
            is_positional = len(args) > position + 1
            mode = args[position + 1] if is_positional else kwargs.get("mode", kwargs.get("flags", "r"))
            access = "read" if kwargs.get("opener") else _get_access(mode)  # an opener calls `os.open`
        if len(args) > position:
            args = (*args[:position], self.redirect_path(args[position], access), *args[position + 1 :])
        elif name in kwargs:
            kwargs[name] = self.redirect_path(kwargs[name], access)
        return function(*args, **kwargs)

    def _connect_database(self, function: Function, database: Any, *args: Any, **kwargs: Any) -> Any:
        uri = urlsplit(database) if str(database).startswith("file:") else None
        path = unquote(uri.path) if uri else database
        copy = self.redirect_path(path, "update")
        if copy is not path and os.path.exists(log_path := f"{os.fsdecode(path)}-wal"):
            self.redirect_path(
                log_path, "update"
            )  # holds committed rows that are not yet in the database file
        return function(f"file:{quote(copy)}?{uri.query}" if uri else copy, *args, **kwargs)

    def _make_directory(self, function: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        if self._resolve_path(path) is not None and os.path.exists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        function(self.redirect_path(path, "create"), *args, **kwargs)

    def _change_directory(self, function: Function, path: Any) -> None:
        function(self.redirect_path(path, "read"))

    def _remove_path(self, function: Function, path: Any, *, dir_fd: int | None = None) -> None:
        original = self._resolve_path(path, follow_symlinks=False) if dir_fd is None else None
        if original is None:
            function(path, dir_fd=dir_fd)
            return
        os.lstat(path)  # raises FileNotFoundError
        if function.__name__ == "rmdir" and os.listdir(path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
        if os.path.lexists(copy := self.get_copy_path(original)):
            function(copy)
        self._deleted.add(original)

    def _remove_tree(self, function: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        original = self._resolve_path(path, follow_symlinks=False)
        if original is None or not os.path.isdir(path):
            function(self.redirect_path(path, "read"), *args, **kwargs)
            return
        function(self.get_copy_path(original), ignore_errors=True)
        self._deleted.add(original)

    def _link_path(self, function: Function, src: Any, dst: Any, **kwargs: Any) -> None:
        function(self.redirect_path(src, "update"), self.redirect_path(dst, "create"), **kwargs)

    def _rename_path(self, function: Function, src: Any, dst: Any, **kwargs: Any) -> None:
        original = self._resolve_path(src, follow_symlinks=False)
        if original is not None and os.path.isdir(src):
            for directory, _, names in os.walk(src):
                for name in names:
                    self.redirect_path(os.path.join(directory, name), "update")
        self._link_path(function, src, dst, **kwargs)
        if original is not None:
            self._deleted.add(original)

    def _is_modified(self, directory: Any) -> bool:
        original = self._resolve_path(directory)
        return original is not None and (bool(self._deleted) or os.path.isdir(self.get_copy_path(original)))

    def _list_directory(self, function: Function, path: Any = ".") -> list[str]:
        if not self._is_modified(path):
            return function(path)
        copy = self.get_copy_path(self._resolve_path(path) or "")
        names = function(self.redirect_path(path, "read")) + (function(copy) if os.path.isdir(copy) else [])
        return [name for name in dict.fromkeys(names) if os.path.lexists(os.path.join(path, name))]

    def _scan_directory(self, function: Function, path: Any = ".") -> Any:
        if not self._is_modified(path):
            return function(path)
        return _DirectoryIterator(_DirectoryEntry(os.fsdecode(path), name) for name in os.listdir(path))
