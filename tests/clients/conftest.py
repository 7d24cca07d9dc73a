import pytest

from tests.support.browser import chromium, signed_in


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def page(browser, bridge):
    with signed_in(browser, bridge.start()) as page:
        yield page
