"""The kernel cache: its key, its recovery from damage, and the private numba API that it needs."""

import numba
import pytest

from simkit.kernels.cache import hash_sources
from simkit.kernels.compiler import kernel


def add_one(value):
    return value + 1


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def count_cache_hits():
    """Call a new dispatcher of `add_one`, as a new process would."""
    dispatcher = kernel(add_one)
    assert dispatcher(1) == 2
    return dispatcher.stats.cache_hits.total()


def test_cache_works_with_installed_numba(cache_directory):
    assert (count_cache_hits(), count_cache_hits()) == (0, 1), (
        f"numba {numba.__version__} changed a private API that simkit/kernels/cache.py uses, "
        "so kernels compile in every process."
    )


def test_kernel_compiles_without_reference_counting(cache_directory):
    dispatcher = kernel(lambda values: values[1:][0])
    dispatcher.compile((numba.float64[::1],))
    assert "atomicrmw" not in dispatcher.inspect_llvm(dispatcher.signatures[0]), (
        f"numba {numba.__version__} ignores the private option _nrt=False."
    )


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-99] + bytes(99)],
    ids=["empty", "truncated", "overwritten"],
)
def test_damaged_cache_file_is_rebuilt(cache_directory, damage):
    count_cache_hits()
    (path,) = cache_directory.rglob("*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    assert (count_cache_hits(), count_cache_hits()) == (0, 1)


def test_unwritable_cache_is_a_miss(cache_directory):
    cache_directory.write_text("a file in place of the directory")
    assert (count_cache_hits(), count_cache_hits()) == (0, 0)


@pytest.mark.parametrize(
    "statement",
    [
        "from app.kernels.linalg.middle import solve",
        "from app.kernels.linalg import (\n    middle as renamed,\n)",
        "import app.kernels.linalg.middle",
        "from ..linalg.middle import solve",
    ],
)
def test_hash_sources_depends_on_indirect_imports_only(tmp_path, statement):
    def compute_hash(version, **edits):
        sources = {
            "ridge/caller": statement,
            "linalg/middle": "from app.kernels.simd.leaf import WIDTH",
            "simd/leaf": edits.get("leaf", "WIDTH = 8"),
            "simd/unused": edits.get("unused", ""),
        }
        for name, source in sources.items():
            path = tmp_path / version / "app/kernels" / f"{name}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)
        return hash_sources(tmp_path / version / "app/kernels/ridge/caller.py", tmp_path / version)

    assert compute_hash("a") == compute_hash("b", unused="x = 1") != compute_hash("c", leaf="WIDTH = 4")
