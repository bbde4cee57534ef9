// Renders the form. User input, from a field or the URL, is inserted only as text, never as HTML.
export function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

const getControls = () => [...document.querySelectorAll("input[name], select[name], textarea[name]")];
const findControl = (field) => getControls().find((control) => control.name === field);
const createInput = (name) => createElement("input", { name, autocapitalize: "off" });
const renderedJson = new Map();  // by container
const MARK_INDICATORS = { right: ["✓", "right"], wrong: ["✗", "wrong"], follows: ["↳", "follows from an earlier slip"] };

// Gives `container` one child per entry. Replacing children loses the focus, so unchanged `entries` are skipped.
export function renderList(container, entries, createChild) {
  const json = JSON.stringify(entries);
  if (renderedJson.get(container) !== json) container.replaceChildren(...entries.map(createChild));
  renderedJson.set(container, json);
}

export function showTables(tables) {
  renderList(byId("tables"), tables, ([title, rows]) => {
    const rowElements = rows.map((row) => createElement("div", {}, ...row.map(([field, label]) => createElement("label", {}, label, createInput(field)))));
    return createElement("fieldset", {}, createElement("legend", {}, title), createElement("div", { className: "cells" }, ...rowElements));
  });
}

export function showQuestions(sections) {
  renderList(byId("questions"), sections.map(([title, rows]) => [title, rows.map(([key]) => key)]), ([title, keys]) => {
    const rows = keys.map((key) => createElement("label", {}, key, createInput(`a.${key}`), createElement("b"), createElement("span", { className: "expected" })));
    return createElement("details", { open: keys.length <= 16 }, createElement("summary", {}, title), ...rows);
  });
  const expectedAnswers = sections.flatMap(([, rows]) => rows.map(([, number]) => number));
  document.querySelectorAll(".expected").forEach((cell, index) => (cell.textContent = expectedAnswers[index]));
}

export function showValues(fields) {
  for (const control of getControls()) {
    const text = fields.get(control.name) ?? "";
    if (control.type === "checkbox") control.checked = Boolean(text);
    else if (control.value !== text) control.value = text;
  }
}

export function showReport({ headline = "", explanation = "", firstWrongKey, marks = {} } = {}) {
  byId("verdict").replaceChildren(...(headline ? [createElement("p", {}, createElement("b", {}, headline)), createElement("p", {}, explanation)] : []));
  for (const indicator of byId("questions").querySelectorAll("b")) {
    const mark = new Map(Object.entries(marks)).get(indicator.previousSibling.name.slice(2));
    const [text, title] = MARK_INDICATORS[mark] ?? ["", ""];
    Object.assign(indicator, { className: mark ?? "", textContent: text, title });
  }
  if (firstWrongKey) findControl(`a.${firstWrongKey}`).closest("details").open = true;
  if (headline) byId("verdict").scrollIntoView({ block: "center" });
}

// Shows `error.message` next to `error.field`, or in the toolbar if that field is hidden. Null clears the error.
export function showError(error) {
  document.querySelectorAll(".error").forEach((message) => message.remove());
  getControls().forEach((control) => ["aria-invalid", "aria-describedby"].forEach((name) => control.removeAttribute(name)));
  if (!error) return;
  const control = findControl(error.field);
  const wrapper = [...document.querySelectorAll("[data-field]")].find((element) => element.dataset.field === error.field);
  const container = wrapper ?? control?.closest("fieldset, label");
  const message = createElement("span", { className: "error", id: "error", role: "alert" }, error.message);
  container?.closest("details")?.setAttribute("open", "");
  (container?.checkVisibility() ? container : byId("tools")).append(message);
  control?.setAttribute("aria-invalid", "true");
  control?.setAttribute("aria-describedby", "error");
  if (document.activeElement.matches("button")) message.scrollIntoView({ block: "nearest" });
}
