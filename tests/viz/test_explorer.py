"""`tg.explore` in a browser: stepping, selection, zooming, and legibility at several viewport sizes."""

import importlib
import pkgutil

import pytest
from support import SPECIAL_CHARACTER_LABELS

import tinygrad_lite as tg
from tinygrad_lite import Value, examples, nn
from tinygrad_lite.chain_rule.notation import format_operand
from tinygrad_lite.examples import mazur

# The transformer exceeds the explorer's limit.
EXAMPLE_NAMES = [
    module.name for module in pkgutil.iter_modules(examples.__path__) if module.name != "transformer"
]


@pytest.fixture
def page(browser):
    """A page that fails the test on any console message, script error or network request."""
    page = browser.new_page()
    errors = []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request.url)
    )
    yield page
    page.close()
    assert errors == []


def locate_card(page, name):
    return page.locator(".node").filter(has=page.get_by_text(name, exact=True))


def test_stepping_playing_clicking_and_zooming(page, tmp_path):
    page.goto(tg.explore(mazur.first_pass()).save(tmp_path / "x.html").as_uri())
    assert "0.3775" not in locate_card(page, "net_h1 (Σ)").text_content()
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#text") == "net_h1 = i1·w1 + i2·w2 + b1 = 0.05 × 0.15 + 0.1 × 0.2 + 0.35 = 0.3775"
    assert "0.3775" in locate_card(page, "net_h1 (Σ)").text_content()
    step_texts = []
    for _ in range(35):
        page.click("#next")
        step_texts.append(page.inner_text("#text"))
    assert any("grad of out_h1 = 0.05540 + (−0.01905) = 0.03635" in text for text in step_texts)
    assert "grad 0.0004386" in locate_card(page, "w1").text_content()

    page.keyboard.press("Home")
    assert "grad ?" in locate_card(page, "w1").text_content()
    page.keyboard.press("Space")  # presses Next, which has the focus
    assert (page.inner_text("#count"), page.inner_text("#play")) == ("step 1 of 37", "Play")
    page.evaluate("document.activeElement.blur()")
    page.keyboard.press("Space")
    page.get_by_text("step 3 of 37").wait_for()
    locate_card(page, "w5").click()
    assert "0.7414 × 0.1868 × 0.5933 = 0.08217" in page.inner_text("#text")
    assert (page.locator(".node.lit").count(), page.locator(".edge.lit").count()) == (4, 3)
    assert page.locator(".tag").all_text_contents() == ["term 1", "term 2", "term 3"]
    assert page.is_visible("#return")

    initial_box = locate_card(page, "w5").bounding_box()
    page.keyboard.press("+")
    zoomed_box = locate_card(page, "w5").bounding_box()
    assert zoomed_box["width"] > 1.2 * initial_box["width"]
    page.mouse.move(600, 300)
    page.mouse.down()
    page.mouse.move(700, 300, steps=4)
    page.mouse.up()
    assert locate_card(page, "w5").bounding_box()["x"] == pytest.approx(zoomed_box["x"] + 100, abs=2)


def test_labels_are_escaped_in_notebook_iframe(page):
    output = tg.total([Value(0.1, label) ** 2 for label in SPECIAL_CHARACTER_LABELS]).named("<!--")
    page.set_content(tg.explore(output)._repr_html_())
    assert not page.locator("img").is_visible()
    frame = page.frame_locator("iframe")
    for label, name in zip(SPECIAL_CHARACTER_LABELS, map(format_operand, SPECIAL_CHARACTER_LABELS)):
        frame.locator("#fit").click()
        frame.get_by_text(label, exact=True).click()
        assert frame.locator("#text").inner_text() == f"∂<!--/∂{name} = 2·{name} = 0.2"


# For each step: the font size in pixels, and whether the followed card, controls and text are fully visible.
MEASURE_STEPS_SCRIPT = """() => steps.map((step, index) => {
  explorer.goToStep(index);
  const isInside = (element, outer) => {
    const inner = element.getBoundingClientRect();
    return Math.min(
      inner.left - outer.left, outer.right - inner.right, inner.top - outer.top, outer.bottom - inner.bottom,
    ) >= -1;
  };
  const viewport = { left: 0, top: 0, right: innerWidth, bottom: innerHeight };
  const followedCard = byId(step.follow[0]);
  const text = followedCard.querySelector("text");
  return {
    fontSize: parseFloat(text.getAttribute("font-size")) * text.getScreenCTM().a,
    isVisible: isInside(followedCard, explorer.svg.getBoundingClientRect())
      && [document.querySelector("nav"), byId("text")].every((element) => isInside(element, viewport)),
  };
})"""


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_each_step_is_legible_at_every_viewport_size(page, name):
    if name == "wheat_seeds":  # the same network, without its data
        output = nn.mse(nn.MLP(7, [5, 3], "sigmoid", "sigmoid", seed=0)([0.5] * 7), [0, 1, 0])
    else:
        output = importlib.import_module(f"tinygrad_lite.examples.{name}").first_pass()
    page.set_content(tg.explore(output).html)
    for width, height in ((1366, 768), (390, 844), (900, 520)):
        page.set_viewport_size({"width": width, "height": height})
        steps = page.evaluate(MEASURE_STEPS_SCRIPT)
        assert min(step["fontSize"] for step in steps) >= 11
        assert [index for index, step in enumerate(steps) if not step["isVisible"]] == []


def test_last_step_is_not_dimmed_and_zoom_is_clamped(page):
    page.set_content(tg.explore(mazur.first_pass()).html)
    page.keyboard.press("End")
    assert page.locator("svg.focused").count() == 0

    def measure_scale_after(script):
        return page.evaluate(f"() => {{ const {{ svg }} = explorer; {script}; return svg.getScreenCTM().a }}")

    def build_wheel_script(delta_y):
        options = f"{{ deltaY: {delta_y}, clientX: 600, clientY: 300 }}"
        return f"svg.dispatchEvent(new WheelEvent('wheel', {options}))"

    def build_pointer_script(event_type, pointer_id, x):
        options = f"{{ pointerId: {pointer_id}, clientX: {x}, clientY: 300 }}"
        return f"svg.dispatchEvent(new PointerEvent('pointer{event_type}', {options}))"

    initial_scale = measure_scale_after("")
    small_scroll_scale = measure_scale_after(build_wheel_script(-4))
    large_scroll_scale = measure_scale_after(build_wheel_script(-100))
    assert 1 < small_scroll_scale / initial_scale < 1.02 and large_scroll_scale / small_scroll_scale > 1.2
    assert measure_scale_after(f"for (let i = 0; i < 99; i++) {build_wheel_script(-100)}") == pytest.approx(4)
    min_scale = measure_scale_after(f"for (let i = 0; i < 99; i++) {build_wheel_script(100)}")
    pinch_scripts = [
        build_pointer_script(*event) for event in (("down", 7, 500), ("down", 8, 600), ("move", 8, 700))
    ]
    assert min_scale > 0.5 and measure_scale_after(";".join(pinch_scripts)) == pytest.approx(2 * min_scale)


def test_iframe_loaded_hidden_scales_correctly_once_shown(page):
    page.set_content(f"<div hidden>{tg.explore(mazur.first_pass())._repr_html_()}</div>")
    page.evaluate("document.querySelector('div').hidden = false")
    w1_card = page.frame_locator("iframe").locator("#n0")
    w1_card.click()
    assert 70 < w1_card.bounding_box()["width"] < 140


def test_layer_steps_reveal_grids(page, tmp_path):
    page.goto(tg.explore(examples.load_example("trask").first_pass()).save(tmp_path / "x.html").as_uri())
    gradient = page.get_by_text("0.004965", exact=True)
    assert not gradient.is_visible()
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#text").startswith("net1 = l0 · syn0")
    page.keyboard.press("End")
    gradient.click(force=True)
    assert "term 3  ∂net1/∂syn0 gives l0ᵀ, on the left" in page.inner_text("#text")


def test_a_network_can_be_explored_as_layers():
    names = tg.explore(mazur.first_pass(), view="layers").data["names"]
    assert {"W1", "W2", "Z2"} <= set(names.values())
    with pytest.raises(ValueError, match="layers view needs"):
        tg.explore(tg.Value(2, "x") ** 2, view="layers")
