// The page's state is its fields, which are stored in the URL fragment. Python computes everything that is shown.
import { createElement, renderList, showError, showQuestions, showReport, showTables, showValues } from "./forms.js";

const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
const { examples, response: initialResponse } = await (await fetch("initial.json")).json();
const CELL_FIELD = /^([xyv]|[Wb]\d+)\./;
const PRESENTATION_FIELD = /^(title|tab|reveal|view|wrt|a\..*)$/s;
let fields;  // URLSearchParams
let removedCells;  // the cells that the present layer sizes exclude, by field
let warning;  // about an incomplete URL: "" if there is none, and null after the first edit
let displayedSvg;
let lastEditedField;
let losses = [];
let isStepping = false;  // whether the explorer shows one of its steps instead of the selected node's paths

// Requests. One is in flight at a time, and consecutive queued "show" requests are coalesced.

const requestQueue = [];
let activeRequest = null;

function showStatus(message, progress) {
  byId("status-text").textContent = message;
  byId("progress").hidden = progress === undefined;
  byId("progress").value = progress ?? 0;
}

function enqueueRequest(request, onResponse) {
  if (request.action === "show" && requestQueue.at(-1)?.request.action === "show") requestQueue.pop();
  requestQueue.push({ request, onResponse });
  document.body.ariaBusy = "true";
  if (!activeRequest) sendNextRequest();
}

function sendNextRequest() {
  activeRequest = requestQueue.shift();
  document.body.ariaBusy = String(Boolean(activeRequest));
  if (!activeRequest) return;
  activeRequest.serializedFields = String(fields);
  worker.postMessage({ ...activeRequest.request, fields: Object.fromEntries([...removedCells, ...fields]) });
  const sentRequest = activeRequest;
  setTimeout(() => activeRequest === sentRequest && byId("progress").hidden && showStatus("Working…"), 400);
}

function dispatchResponse(response, onResponse) {
  showError(null);
  if (response.fields) applyParsedFields(response);
  if (response.error) {
    showError(warning ? { ...response.error, message: `${response.error.message}. ${warning}` } : response.error);
    return;
  }
  onResponse(response);
  if (warning) showError({ field: "page", message: warning });
}

worker.onmessage = ({ data: { progress, response } }) => {
  if (!response) return showStatus("Loading Python…", progress);
  showStatus("");
  const { serializedFields, onResponse } = activeRequest;
  try {
    const isStale = serializedFields !== String(fields);
    if (!isStale) dispatchResponse(response, onResponse);
    else if (requestQueue.at(-1)?.request.action !== "show") requestQueue.push({ request: { action: "show" }, onResponse: showResponse });
  } finally {
    sendNextRequest();
  }
};
worker.onerror = () => showStatus("Python could not start. The page must come from a web server, in a recent browser.");

// Fields and browser history

// The `begin` and `end` markers reveal a URL that was truncated, for example by a mail client.
const buildFragment = (entries) => `#begin&${new URLSearchParams(entries)}&end`;

function applyParsedFields({ fields: parsedFields, tables }) {
  // The cells of a layer that shrank are removed from the URL, and restored if the layer grows again.
  for (const field of [...fields.keys()].filter((field) => CELL_FIELD.test(field) && !(field in parsedFields))) {
    removedCells.set(field, fields.get(field));
    fields.delete(field);
  }
  const missingCount = Object.keys(parsedFields).filter((field) => CELL_FIELD.test(field) && !fields.has(field)).length;
  if (warning === "" && missingCount) warning = `The link lacks ${missingCount} of its numbers, so those shown for them are made up.`;
  for (const [field, text] of Object.entries(parsedFields)) fields.set(field, text);
  if (location.hash && !warning) history.replaceState(null, "", buildFragment(fields));
  showTables(tables);
  showFields();
}

function showFields() {
  const isChecking = fields.get("tab") === "check";
  document.body.classList.toggle("formula-mode", fields.get("kind") === "formula");
  document.body.classList.toggle("answers-hidden", areAnswersHidden());
  byId("heading").textContent = (fields.get("title") ?? "").slice(0, 200);
  for (const [tab, isActive] of [["setup", !isChecking], ["check", isChecking]]) {
    byId(tab).hidden = !isActive;
    byId(`to-${tab}`).ariaPressed = String(isActive);
  }
  showValues(fields);
}

const areAnswersHidden = () => fields.get("tab") === "check" && !fields.get("reveal");

// Pushes a history entry for `changes`. Consecutive edits of the same `editedField` share one entry.
function updateFields(changes, editedField = null) {
  for (const [field, text] of Object.entries(changes)) fields.set(field, text);
  history[editedField && editedField === lastEditedField ? "replaceState" : "pushState"](null, "", buildFragment(fields));
  lastEditedField = editedField;
  warning = null;
  const changedFields = Object.keys(changes);
  if (!changedFields.every((field) => PRESENTATION_FIELD.test(field))) losses = [];
  if (!changedFields.every((field) => field === "reveal")) showReport();
  showFields();
  if (!changedFields.every((field) => field === "title" || field.startsWith("a."))) requestRedraw();
}

function loadFragment(fragment) {
  fields = new URLSearchParams(fragment || examples[0]);
  warning = fields.has("begin") && !fields.has("end") ? "The link was cut short, so some numbers may be wrong or made up." : "";
  ["begin", "end"].forEach((marker) => fields.delete(marker));
  losses = [];
  removedCells = new Map();
  lastEditedField = null;
  isStepping = false;
  explorer.stepIndex = 0;
  showReport();
  if (fragment) showFields();
  else applyParsedFields(initialResponse);
  requestRedraw();
}

// The picture

const explorer = new Explorer(document.querySelector(".explorer"), (id) => selectNode(explorer.names[id]));
const requestRedraw = () => enqueueRequest({ action: "show" }, showResponse);

function selectNode(name) {
  isStepping = false;
  updateFields({ wrt: name });
}

function showResponse({ picture, pathStep, selectedName, result, questions }) {
  if (picture.svg !== displayedSvg) {
    explorer.loadPicture(new DOMParser().parseFromString(picture.svg, "image/svg+xml").documentElement, picture.steps, picture.names);
  }
  displayedSvg = picture.svg;
  const names = Object.values(picture.names).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  renderList(byId("wrt"), names, (name) => createElement("option", { value: name }, name));
  byId("wrt").value = selectedName;
  explorer.jumpToStep(areAnswersHidden() ? 0 : explorer.stepIndex);
  if (!areAnswersHidden() && !isStepping) explorer.showPaths(pathStep);
  showLossCurve(result);
  if (questions) showQuestions(questions);
  showValues(fields);
}

function showLossCurve(result) {
  const minLoss = losses.reduce((a, b) => Math.min(a, b), 0);
  const maxLoss = losses.reduce((a, b) => Math.max(a, b), -Infinity);
  const stepCount = losses.length - 1;
  const points = losses.map((loss, index) => `${(100 * index) / stepCount},${(24 * (maxLoss - loss)) / (maxLoss - minLoss || 1)}`);
  byId("curve").firstChild.setAttribute("points", points.join(" "));
  byId("curve").toggleAttribute("hidden", !losses.length);
  byId("result").textContent = result + (losses.length ? `, from ${losses[0].toPrecision(4)} in ${stepCount} step${stepCount > 1 ? "s" : ""}` : "");
}

// Event handlers

function handleInput({ target }) {
  if (!target.name) return;
  isStepping = Boolean(explorer.currentStep) && !explorer.isShowingPaths && explorer.stepIndex > 0;
  const changes = { [target.name]: target.value };
  if (target.type === "checkbox") changes[target.name] = target.checked ? "1" : "";
  // An example's title does not apply once the exercise's structure changes.
  if (/^(kind|sizes|formula)$/.test(target.name) && examples.some(({ title }) => title === fields.get("title"))) {
    changes.title = byId("examples").value = "";
  }
  updateFields(changes, target.matches("select, [type=checkbox]") ? null : target.name);
}

function runTraining(stepCount) {
  enqueueRequest({ action: "train", step_count: stepCount }, (response) => {
    const allLosses = losses.concat(response.losses.slice(losses.length ? 1 : 0));
    updateFields(response.changes);
    losses = allLosses;
  });
}

function downloadFile(fileType) {
  enqueueRequest({ action: "download", file_type: fileType }, ({ name, text }) => {
    const link = createElement("a", { download: name, href: URL.createObjectURL(new Blob([text])) });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    byId("menu").open = false;
    byId("menu").firstElementChild.focus();
  });
}

document.addEventListener("input", handleInput);
document.addEventListener("click", ({ target }) => {
  if (target.dataset.steps) runTraining(Number(target.dataset.steps));
  if (target.dataset.download) downloadFile(target.dataset.download);
  if (!target.closest("#menu")) byId("menu").open = false;
});
byId("menu").addEventListener("keydown", ({ key }) => key === "Escape" && (byId("menu").open = false));
byId("tables").addEventListener("paste", (event) => {
  const text = event.clipboardData.getData("text");
  const field = event.target.name;
  if (!/[\t\n;]|\d,? +[-−]?[\d.]+$|\.\d+,|\[.*[, ]|&/.test(text.trim()) || !field) return;  // the browser pastes a single number
  event.preventDefault();
  enqueueRequest({ action: "paste", field, text }, ({ changes }) => updateFields(changes));
});
byId("setup").addEventListener("submit", (event) => event.preventDefault());
byId("check").addEventListener("submit", (event) => {
  event.preventDefault();
  enqueueRequest({ action: "mark" }, showReport);
});
byId("wrt").addEventListener("change", ({ target }) => selectNode(target.value));
byId("to-setup").addEventListener("click", () => updateFields({ tab: "" }));
byId("to-check").addEventListener("click", () => updateFields({ tab: "check" }));
byId("copy").addEventListener("click", async () => {
  const fragment = buildFragment([...fields].filter(([field]) => field !== "reveal"));
  history.replaceState(null, "", fragment);
  try {
    await navigator.clipboard.writeText(location.href);
    showStatus("The link is copied.");
  } catch {
    showStatus("Copy the link from the address bar.");
  }
});
byId("examples").append(...examples.map(({ title }, index) => createElement("option", { value: index }, title)));
byId("examples").addEventListener("change", ({ target }) => {
  if (!target.value) return;
  history.pushState(null, "", buildFragment(examples[target.value]));
  loadFragment(location.hash.slice(1));
});
addEventListener("popstate", () => {
  byId("examples").value = "";
  loadFragment(location.hash.slice(1));
});

loadFragment(location.hash.slice(1));
if (!location.hash.slice(1)) showResponse(initialResponse);
