import pytest

from simkit.leakage import api


@pytest.fixture(autouse=True)
def skip_tracing(request, monkeypatch):
    """Test the audit on random labels alone. Tracing starts a process, and has its own tests."""
    if request.path.parent.name != "tracing":
        monkeypatch.setattr(api, "trace_procedure", lambda *arguments: api.UNTRACED)
