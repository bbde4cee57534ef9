// Displays the steps that Python computed, whose fields viz/explorer_step.py defines.
// It does no calculus, and inserts the steps' content only as text, never as HTML.
const byId = (id) => document.getElementById(id);
// Graphviz prefixes the id of a table cell with "a_".
const getCell = (cellId) => byId(`a_${cellId}`);
const getCellText = (cellId) => getCell(cellId).querySelector("text");
const PLAYBACK_INTERVAL_MS = 1500;
const BUTTON_IDS_BY_KEY = {
  Home: "first", ArrowLeft: "back", " ": "play", ArrowRight: "next", End: "last", Escape: "return",
  "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "fit",
};

// getBBox would return zeros while a notebook's iframe is still hidden.
function getCellBounds(cellId) {
  const corners = [...getCell(cellId).querySelector("polygon").points];
  const xs = corners.map((point) => point.x);
  const ys = corners.map((point) => point.y);
  const x = Math.min(...xs);
  const y = Math.min(...ys);
  return { x, y, width: Math.max(...xs) - x, height: Math.max(...ys) - y };
}

function createSvgElement(tagName, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
}

// `tagName` is "sub", "sup", or "" for plain text.
function createTextSpan([tagName, text]) {
  return tagName ? Object.assign(document.createElement(tagName), { textContent: text }) : text;
}

class Explorer {
  stepIndex = 0;
  playbackTimer = null;
  svg = null;

  // Listens for keys on `keyboardTarget`, and calls `onSelect` with the id of a card that the user selects.
  constructor(keyboardTarget, onSelect) {
    this.onSelect = onSelect;
    const actionsByButtonId = {
      first: () => this.jumpToStep(0),
      back: () => this.jumpToStep(this.stepIndex - 1),
      play: () => this.togglePlayback(),
      next: () => this.jumpToStep(this.stepIndex + 1),
      last: () => this.jumpToStep(Infinity),
      "zoom-in": () => this.camera.zoomBy(1.25),
      "zoom-out": () => this.camera.zoomBy(0.8),
      fit: () => this.camera.zoomToFit(),
      return: () => this.jumpToStep(this.stepIndex),
    };
    for (const [buttonId, action] of Object.entries(actionsByButtonId)) {
      byId(buttonId).addEventListener("click", () => this.svg && action());
    }
    byId("slider").addEventListener("input", (event) => this.svg && this.jumpToStep(Number(event.target.value)));
    byId("picture").addEventListener("click", (event) => this.svg && this.handleClick(event));
    byId("picture").addEventListener("focusin", ({ target }) => {
      if (target.matches(".node:focus-visible")) this.camera.revealElements([target]);
    });
    keyboardTarget.addEventListener("keydown", (event) => this.svg && this.handleKeyDown(event));
    new ResizeObserver(() => this.currentStep && this.revealCurrentStep()).observe(byId("picture"));
  }

  // `names` maps the id of each selectable card to its name. Call `goToStep` or `showPaths` next.
  loadPicture(svg, steps, names) {
    this.stopPlayback();
    const previousCamera = this.camera;
    byId("picture").replaceChildren(svg);
    Object.assign(this, { svg, steps, names, lastStepIndex: steps.length - 1, camera: new Camera(svg) });
    if (previousCamera) this.camera.restoreView(previousCamera);
    byId("slider").max = this.lastStepIndex;
    this.setStepIndex(this.stepIndex);
    // Graphviz puts each id in a <title>, which would show as a tooltip.
    svg.querySelectorAll("title").forEach((title) => title.remove());
    // Graphviz anchors text at its left end. Centre the cells whose text changes length.
    for (const cellId of Object.keys(steps[0].texts)) {
      const bounds = getCellBounds(cellId.replace(/_(value|softmax)$/, "_grad"));
      getCellText(cellId).setAttribute("x", bounds.x + bounds.width / 2);
      getCellText(cellId).setAttribute("text-anchor", "middle");
    }
    for (const cardId of Object.keys(names)) {
      byId(cardId).setAttribute("tabindex", "0");
      byId(cardId).setAttribute("role", "button");
    }
  }

  revealCurrentStep() {
    this.camera.revealElements(this.currentStep.follow.map(byId).filter((element) => element.matches(".node")));
  }

  // Puts a term's badge above the cell `cellId` if that is a pin, or below it if it is a gradient.
  addTermBadge(cellId, label) {
    const bounds = getCellBounds(cellId);
    const x = bounds.x + bounds.width / 2;
    const y = cellId.endsWith("_grad") ? bounds.y + bounds.height + 2 : bounds.y - 16;
    const text = createSvgElement("text", { x, y: y + 13 });
    text.textContent = label;
    const badge = createSvgElement("g", { class: "tag" });
    badge.append(createSvgElement("rect", { x: x - 26, y, width: 52, height: 17 }), text);
    this.svg.querySelector(".graph").append(badge);
  }

  // Shows the highlights and text of `step`, on the picture as it is after the step at `stateIndex`.
  renderStep(step, stateIndex) {
    const { svg, steps } = this;
    const cellTexts = Object.assign({}, ...steps.slice(0, stateIndex + 1).map(({ texts }) => texts));
    for (const [cellId, text] of Object.entries(cellTexts)) {
      getCellText(cellId).textContent = text;
      getCellText(cellId).classList.toggle("fresh", stateIndex > 0 && cellId in step.texts);
    }
    for (const gridId of steps[0].hidden ?? []) { // only in the layers view
      getCell(gridId).style.visibility = steps[stateIndex].hidden.includes(gridId) ? "hidden" : "";
    }
    svg.querySelectorAll(".lit").forEach((element) => element.classList.remove("lit"));
    step.lit.forEach((id) => byId(id).classList.add("lit"));
    svg.classList.toggle("focused", step.lit.length > 0);
    byId("title").textContent = step.title;
    byId("text").replaceChildren(...step.text.map(createTextSpan));
    svg.querySelectorAll(".tag").forEach((badge) => badge.remove());
    Object.entries(step.tags ?? {}).forEach(([cellId, label]) => this.addTermBadge(cellId, label));
    this.isShowingPaths = "tags" in step;
    byId("hint").hidden = this.isShowingPaths;
    byId("return").hidden = !this.isShowingPaths;
    this.currentStep = step;
    this.revealCurrentStep();
  }

  showPaths(pathStep) {
    this.stopPlayback();
    this.renderStep(pathStep, this.lastStepIndex);
  }

  setStepIndex(index) {
    this.stepIndex = clamp(index, 0, this.lastStepIndex);
    byId("slider").value = this.stepIndex;
    byId("count").textContent = `step ${this.stepIndex} of ${this.lastStepIndex}`;
  }

  goToStep(index) {
    this.setStepIndex(index);
    this.renderStep(this.steps[this.stepIndex], this.stepIndex);
  }

  // Like `goToStep`, but also stops playback.
  jumpToStep(index) {
    this.stopPlayback();
    this.goToStep(index);
  }

  stopPlayback() {
    clearInterval(this.playbackTimer);
    this.playbackTimer = null;
    byId("play").textContent = "Play";
  }

  togglePlayback() {
    if (this.playbackTimer !== null) return this.stopPlayback();
    this.goToStep(this.stepIndex === this.lastStepIndex ? 0 : this.stepIndex + 1);
    byId("play").textContent = "Pause";
    this.playbackTimer = setInterval(() => {
      if (this.stepIndex < this.lastStepIndex) this.goToStep(this.stepIndex + 1);
      else this.stopPlayback();
    }, PLAYBACK_INTERVAL_MS);
  }

  handleClick(event) {
    if (this.camera.hasDragged) return;
    const card = event.target.closest(".node");
    if (card?.id in this.names) this.onSelect(card.id);
    else if (this.isShowingPaths) this.jumpToStep(this.stepIndex);
  }

  handleKeyDown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const isActivationKey = event.key === "Enter" || event.key === " ";
    if (isActivationKey && event.target.matches("button")) return;
    if (isActivationKey && event.target.id in this.names) this.onSelect(event.target.id);
    else if (event.key in BUTTON_IDS_BY_KEY) byId(BUTTON_IDS_BY_KEY[event.key]).click();
    else return;
    event.preventDefault();
  }
}
