import pytest
from hypothesis.internal.conjecture import providers


@pytest.fixture(autouse=True)
def _same_examples(monkeypatch):
    """Hypothesis also draws on the literals of whatever modules are loaded, so examples would depend on test order."""
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
