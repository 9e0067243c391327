"""`/docs` in a real browser, which can reach nothing but the server under test."""

import json
import shutil

import pytest

from tests.serve import typed_models

pytestmark = pytest.mark.integration


@pytest.fixture
def browser():
    from selenium import webdriver

    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    assert all(programs), "this needs a browser: apt-get install chromium chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    # The sandbox does not start for root, as in a container.
    for flag in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--no-proxy-server",
        offline,
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as driver:
        driver.implicitly_wait(60)
        driver.set_window_size(1200, 2400)
        yield driver


def test_a_person_can_try_each_model(server, serving, browser):
    def find(selector):
        return browser.find_element("css selector", selector)

    def try_out(model):
        block = f"#operations-models-{model}"
        find(f"{block} .opblock-summary-control").click()
        find(f"{block} textarea")
        find(f"{block} .execute").click()
        return find(f"{block} .live-responses-table .highlight-code code").text

    for model in typed_models.greet, typed_models.count:
        server.add_model(model)
    endpoints = serving(http_restricted={"inference": ("key", "secret")})
    browser.get(f"http://127.0.0.1:{endpoints.http_port}/docs")
    find(".auth-wrapper .authorize").click()
    find(".modal-ux input").send_keys("secret\n")
    find(".modal-ux .btn-done").click()

    assert json.loads(try_out("greet")) == {"output": "hello Ada"}
    assert try_out("count").split() == ["data:", '{"output":0}', "data:", '{"output":1}']
    assert json.loads(try_out("identity")) == {"OUTPUT0": [0]}
    assert find("#operations-models-greet .opblock-description").text == typed_models.greet.__doc__
    assert browser.title == "Models"
    assert browser.get_log("browser") == []
