"""The built site in Chromium, served on the loopback address. `PLAYGROUND_SITE` is its directory."""

import json
import os
from pathlib import Path
from urllib.parse import urlencode

import pytest
from support import SPECIAL_CHARACTER_LABELS

import tinygrad_lite as tg
from benchmarks.playground import serve_directory, wait_until_idle
from tinygrad_lite.examples import mazur

pytestmark = pytest.mark.skipif(not os.environ.get("PLAYGROUND_SITE"), reason="needs PLAYGROUND_SITE")
STORED_LINKS = json.loads(Path(__file__).with_name("links_0.2.0.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def shared_page(browser):
    """A page that all tests share, because Python takes seconds to start, and the list of its errors."""
    with serve_directory(os.environ["PLAYGROUND_SITE"]) as base_url:
        page = browser.new_context(viewport={"width": 1366, "height": 768}).new_page()
        errors = []

        def record_console_error(message):
            if message.type in ("error", "warning"):
                errors.append(message.text)

        def record_external_request(request):
            if not request.url.startswith((base_url, "blob:", "data:")):
                errors.append(request.url)

        page.on("console", record_console_error)
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        page.context.on("request", record_external_request)
        page.goto(base_url)
        yield page, errors


@pytest.fixture
def page(shared_page):
    page, errors = shared_page
    page.select_option("#examples", "0")
    wait_until_idle(page)
    yield page
    assert not errors


def read_text_when_idle(page, selector):
    wait_until_idle(page)
    return page.text_content(selector)


def navigate_to_fragment(page, fragment):
    """Set the URL fragment, and wait until the page has processed it."""
    script = """(fragment) => {
        location.hash = fragment;
        return new Promise((resolve) => (onhashchange = resolve));
    }"""
    page.evaluate(script, fragment)
    wait_until_idle(page)


def navigate_to_fields(page, **fields):
    navigate_to_fragment(page, urlencode(fields))


def test_derivation_matches_library_output(page):
    assert read_text_when_idle(page, "#text") == str(tg.explain(mazur.first_pass(), "w5"))
    assert sorted(page.locator(".tag").all_text_contents()) == ["term 1", "term 2", "term 3"]
    model = mazur.build_network()
    model.layers[0].neurons[0].w[0].data = -0.75
    page.fill("[name='W1.1.1']", "−3/4")
    wait_until_idle(page)
    page.locator(".node", has=page.get_by_text("w1", exact=True)).click()
    assert read_text_when_idle(page, "#text") == str(tg.explain(mazur.compute_error(model), "w1"))
    page.select_option("[name=view]", "layers")
    expected = str(tg.explain(mazur.compute_error(model), model.layers[0]))
    assert read_text_when_idle(page, "#text") == expected


def test_training_persists_on_reload_and_reverts_on_back(page):
    page.click("[data-steps='1']")
    assert read_text_when_idle(page, "#result") == "E_total = 0.291028, from 0.2984 in 1 step"
    page.reload()
    assert read_text_when_idle(page, "#result") == "E_total = 0.291028"
    page.go_back()
    assert read_text_when_idle(page, "#result") == "E_total = 0.298371"


def test_expected_answers_are_hidden_until_revealed(page):
    page.click("#to-check")
    wait_until_idle(page)
    assert not any(number in page.inner_text("body") for number in ("0.5933", "0.5932", "0.082", "0.298"))
    page.fill("[name='a.out_h1']", "0,5933")
    page.fill("[name='a.∂E_total/∂w5']", "-0.08217")
    page.keyboard.press("Enter")
    verdict = read_text_when_idle(page, "#verdict")
    assert "The first wrong step is ∂E_total/∂w5" in verdict and "(sign)" in verdict
    page.check("[name=reveal]")
    wait_until_idle(page)
    assert "0.593270" in page.inner_text("#questions")


def test_invalid_input_keeps_previous_picture(page):
    original_picture = page.inner_html("#picture")
    page.fill("[name=sizes]", "2 4000 2")
    assert read_text_when_idle(page, "[data-field=sizes] .error") == "each size must be from 1 to 16"
    assert page.inner_html("#picture").partition(">")[2] == original_picture.partition(">")[2]


def test_paste_event_fills_weight_matrix(page):
    paste_script = """(cell) => {
        const clipboardData = new DataTransfer();
        clipboardData.setData("text", "1\\t2\\r\\n3\\t-4\\r\\n");
        cell.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
    }"""
    page.locator("[name='W2.1.1']").evaluate(paste_script)
    model = mazur.build_network()
    for weight, number in zip([w for neuron in model.layers[1].neurons for w in neuron.w], (1, 2, 3, -4)):
        weight.data = number
    assert read_text_when_idle(page, "#text") == str(tg.explain(mazur.compute_error(model), "w5"))


def test_special_characters_in_url_are_rendered_as_text(page):
    for label in [*SPECIAL_CHARACTER_LABELS, "<img src=x onerror=alert(1)>", "__proto__"]:
        navigate_to_fields(
            page,
            kind="formula",
            formula="constructor = θ1*é中",
            title=label,
            wrt=label,
            **{"v.θ1": label, label: "1"},
        )
        assert page.text_content("#heading") == label == page.input_value("[name='v.θ1']")
        assert page.locator("img, #error *").count() == 0 and page.locator("#error").count() == 1
        navigate_to_fields(page, kind="formula", formula=label, train=label, tab="check")
    navigate_to_fields(
        page, kind="formula", formula="constructor = __proto__*é中", **{"v.__proto__": "2", "v.é中": "3"}
    )
    assert page.text_content("#result") == "constructor = 6"


@pytest.mark.parametrize(
    ("file_type", "expected_text"), [("picture", "term 3"), ("solution", "0.08217"), ("code", "tg.nn.MLP")]
)
def test_downloaded_file_has_expected_text(page, file_type, expected_text):
    page.click("#menu summary")
    with page.expect_download() as download:
        page.click(f"[data-download={file_type}]")
    assert expected_text in download.value.path().read_text("utf-8")


def test_keyboard_navigation_in_mobile_viewport(page):
    page.set_viewport_size({"width": 390, "height": 844})
    page.focus("#next")
    for key in ("ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert page.text_content("#title") == "Forward pass"
    page.locator(".node[tabindex]").first.focus()
    page.keyboard.press("Enter")
    assert read_text_when_idle(page, "#title").startswith("Routes from")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.set_viewport_size({"width": 1366, "height": 768})


def test_cells_are_restored_when_layer_size_is_restored(page):
    for sizes in ("2 2", "2 2 1", "2 2 2"):
        page.fill("[name=sizes]", sizes)
        wait_until_idle(page)
    assert read_text_when_idle(page, "#result") == "E_total = 0.298371"


def test_structural_edit_clears_example_title_but_keeps_custom_title(page):
    page.fill("[name=sizes]", "2 3 2")
    assert read_text_when_idle(page, "#heading") == ""
    page.fill("[name=title]", "Homework 1")
    page.fill("[name=sizes]", "2 2 2")
    assert read_text_when_idle(page, "#heading") == "Homework 1"


def test_truncated_or_incomplete_url_shows_warning(page):
    navigate_to_fragment(page, page.evaluate("location.hash")[:-6])
    assert "cut short" in read_text_when_idle(page, "#error")
    navigate_to_fields(page, sizes="1 1")
    assert "lacks 4 of its numbers" in read_text_when_idle(page, "#error")


def test_copied_url_omits_reveal_field(page):
    page.click("#to-check")
    page.check("[name=reveal]")
    wait_until_idle(page)
    page.click("#copy")
    assert "tab=check" in page.evaluate("location.hash") and "reveal" not in page.evaluate("location.hash")


@pytest.mark.parametrize("stored_link", STORED_LINKS, ids=lambda stored_link: stored_link["result"])
def test_url_from_version_0_2_0_opens(page, stored_link):
    navigate_to_fields(page, kind="formula", formula="other = x")
    navigate_to_fragment(page, stored_link["link"])
    assert read_text_when_idle(page, "#result") == stored_link["result"]
    assert not any(page.locator(".error, #error").all_text_contents())
