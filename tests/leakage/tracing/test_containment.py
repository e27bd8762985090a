"""Test that an audit changes no file, repeats no side effect, and passes nothing that it could not check."""

import http.server
import sqlite3
import threading
from contextlib import closing

import pytest

from simkit.exceptions import SettingError, UserCodeError
from simkit.leakage.tracing.runtime import landlock

pytestmark = pytest.mark.slow


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.name != "train.py")
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_writes_are_redirected_and_can_be_read_back(trace_code, tmp_path, is_absolute):
    for name in (
        "a.csv",
        "a.parquet",
        "b.parquet",
        "a.joblib",
        "a.pkl",
        "a.png",
        "a.npy",
        "log.txt",
        "old.txt",
        "a.h5",
    ):
        (tmp_path / name).write_text("original")
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "kept.txt").write_text("original")
    (tmp_path / "link.txt").symlink_to(tmp_path / "log.txt")
    (tmp_path / "helper.py").write_text("VALUE = 1")
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.executescript("create table t (a); insert into t values (1);")
    before = read_files(tmp_path)
    result = trace_code(f"""
        import glob, gzip, os, pickle, shutil, sqlite3, tempfile
        from pathlib import Path
        import h5py, joblib, helper
        import matplotlib.pyplot as plt
        import pyarrow as pa, pyarrow.csv, pyarrow.feather, pyarrow.parquet as pq

        root = Path({str(tmp_path) if is_absolute else "."!r})
        frame = pd.DataFrame({{"a": [1, 2]}})
        table = pa.table(frame)
        frame.to_csv(root / "a.csv", index=False)
        frame.to_parquet(root / "a.parquet")
        frame.to_parquet(root / "parts", partition_cols=["a"])
        pq.write_table(table, str(root / "b.parquet"))
        pyarrow.csv.write_csv(table, root / "b.csv")
        pyarrow.feather.write_feather(frame, root / "a.feather")
        joblib.dump(frame, root / "a.joblib", compress=3)
        with open(root / "a.pkl", "wb") as file:
            pickle.dump(frame, file)
        copies = pd.read_csv(root / "a.csv"), pd.read_parquet(root / "a.parquet")
        copies += pq.read_table(root / "b.parquet").to_pandas(), pd.read_pickle(root / "a.pkl")
        copies += pd.read_csv(root / "b.csv"), pd.read_feather(root / "a.feather")
        copies += (joblib.load(root / "a.joblib"),)
        assert all(copy.equals(frame) for copy in copies)
        np.savetxt(root / "a.txt", [1, 2])
        np.save(root / "a.npy", np.loadtxt(root / "a.txt"))
        np.load(root / "a.npy", mmap_mode="r+")[0] = 5
        with h5py.File(root / "a.h5", "w") as file:
            file["a"] = [1]
        with gzip.open(root / "a.gz", "wt") as file:
            file.write("new")
        with tempfile.NamedTemporaryFile(dir=root) as file:
            file.write(b"new")

        frame.to_sql("t", sqlite3.connect(root / "a.db"), if_exists="append", index=False)
        assert len(pd.read_sql("select * from t", sqlite3.connect(f"file:{{root}}/a.db", uri=True))) == 3
        with open(root / "link.txt", "a") as file:
            file.write("+")
        assert (root / "log.txt").read_text() == "original+"
        os.replace(root / "old.txt", root / "new.txt")
        assert not (root / "old.txt").exists() and (root / "new.txt").read_text() == "original"
        shutil.rmtree(root / "results")
        os.makedirs(root / "results" / "figures")
        shutil.copy2(root / "a.csv", root / "results")
        assert sorted(os.listdir(root / "results")) == ["a.csv", "figures"]
        assert len(glob.glob(f"{{root}}/results/*.csv")) == len(list((root / "results").glob("*.csv"))) == 1
        (root / "a.csv").unlink()
        plt.figure(figsize=(1, 1)).savefig(root / "a.png")
        plt.show()
    """)
    assert (result.verdict, result.run_count) == ("none found", 3)
    assert read_files(tmp_path) == before


@pytest.mark.skipif(not landlock.get_abi_version(), reason="needs Landlock")
def test_write_from_unknown_compiled_code_is_denied(trace_code, tmp_path):
    (tmp_path / "model.bin").write_text("original")
    with pytest.raises(UserCodeError, match="ermission denied"):
        trace_code("import pyarrow.fs\npyarrow.fs.LocalFileSystem().open_output_stream('model.bin')")
    assert (tmp_path / "model.bin").read_text() == "original"


@pytest.mark.parametrize(
    "code",
    [
        "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'pass'])",
        "import multiprocessing\npool = multiprocessing.get_context('fork').Pool(1)",
    ],
)
def test_script_with_subprocess_is_not_rerun(trace_code, code):
    result = trace_code(code)
    assert (result.verdict, result.run_count) == ("inconclusive", 1)
    assert "starts a subprocess" in result.not_checked[0]
    assert result.scores[0].corrected is None


@pytest.fixture
def http_server():
    methods = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            methods.append(self.command)
            self.send_response(200)
            self.end_headers()

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port, methods
        server.shutdown()


@pytest.mark.parametrize(
    ("method", "verdict", "count"), [("POST", "inconclusive", 1), ("GET", "none found", 3)]
)
def test_upload_is_not_repeated_but_download_is(trace_code, http_server, method, verdict, count):
    port, methods = http_server
    result = trace_code(f"""
        import http.client
        connection = http.client.HTTPConnection("127.0.0.1", {port})
        connection.request("{method}", "/")
        connection.getresponse()
    """)
    assert (result.verdict, methods) == (verdict, [method] * count)


def test_side_effect_of_rerun_alone_is_blocked(trace_code, http_server):
    port, methods = http_server
    result = trace_code(
        f"""
        import socket
        X, y = load_wine(return_X_y=True)
        if (np.diff(y) < 0).any():
            socket.create_connection(("127.0.0.1", {port})).sendall(b"POST / HTTP/1.0\\r\\n\\r\\n")
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
        GaussianNB().fit(X_train, y_train).score(X_test, y_test)
        """,
        is_complete=True,
    )
    assert (result.verdict, methods) == ("inconclusive", [])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("value = {}['absent']", r"(?s)train.py\", line 7.*KeyError: 'absent'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(4)", "SystemExit: 4"),
        ("input()", "EOFError"),
        ("import os\nos._exit(9)", "exit code 9"),
        ("import time\ntime.sleep(60)", "timeout of 2 seconds"),
    ],
)
def test_failing_script_raises_error(trace_code, code, message):
    with pytest.raises(UserCodeError, match=message):
        trace_code(code, timeout=2 if "sleep" in code else 60)


def test_script_without_score_is_inconclusive(trace_code):
    result = trace_code("GaussianNB().fit(*load_wine(return_X_y=True))", is_complete=True)
    assert (result.verdict, result.scores) == ("inconclusive", ())


def test_unrepeatable_script_is_inconclusive(trace_code):
    code = """
        import secrets
        X, y = load_wine(return_X_y=True)
        X_train, X_test, y_train, y_test = train_test_split(X * secrets.randbelow(10**9), y, random_state=0)
        GaussianNB().fit(X_train, y_train).score(X_test, y_test)
    """
    result = trace_code(code, is_complete=True)
    assert result.verdict == "inconclusive" and "seed every random generator" in result.not_checked[0]


def test_rerun_limit_makes_audit_inconclusive(trace_code):
    result = trace_code("", max_reruns=0)
    assert (result.verdict, result.run_count) == ("inconclusive", 1)


def test_unknown_group_column_is_refused(trace_code):
    with pytest.raises(SettingError, match="groups='patient' is not a column"):
        trace_code("", groups="patient")


def test_instrumented_code_keeps_its_meaning(trace_code):
    result = trace_code("""
        import asyncio, dataclasses, enum
        from concurrent.futures import ThreadPoolExecutor

        @dataclasses.dataclass
        class Base:
            size: int = 2 * 3
            def get_size(self):
                return self.size

        class Child(Base):
            __private = 1
            def get_size(self):
                return super().get_size() + self.__private

        def generate():
            total = 1 + (yield 1)
            yield total

        async def compute():
            return abs(await asyncio.sleep(0, -2))

        def catch():
            try:
                return abs([][0] + 1)
            except IndexError:
                return 0

        generator = generate()
        assert (next(generator), generator.send(2)) == (1, 3)
        assert (Child().get_size(), asyncio.run(compute())) == (7, 2)
        match enum.Enum("Color", "RED").RED.value:
            case -1 | 1 + 2j:
                raise AssertionError
        grid = np.zeros((3, 3))
        grid[1:, ::2] += 1
        grid[*(0, 0)] = catch() + 1
        first = second = [value := 4, *range(2)]
        assert grid[..., 0].sum() == 3 and f"{value + 1=}" == "value + 1=5" and first is second
        assert eval("value") == 4 and list(ThreadPoolExecutor(2).map(lambda v: -v, first)) == [-4, 0, -1]
    """)
    assert result.verdict == "none found"
