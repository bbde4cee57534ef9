// The explorer's viewport onto its SVG: panning and zooming by pointer, wheel, and the current step.
"use strict";

// Scales are in pixels per point.
const MIN_LEGIBLE_SCALE = 0.8; // the cards' text is then 11.2 px
const MAX_FIT_SCALE = 1.4;
const MAX_SCALE = 4;
const FOLLOW_MARGIN = 8; // points
const DRAG_THRESHOLD = 4; // pixels
const clamp = (x, min, max) => Math.max(min, Math.min(max, x));
const computeDistance = (start, end) => Math.hypot(start.x - end.x, start.y - end.y);

// Controls the viewBox of `svg`. (`x`, `y`) is the viewport's centre, in the picture's coordinates.
class Camera {
  scale = 1;
  userScale = 0; // the scale that the user zoomed to, or 0 to fit the picture
  hasDragged = false; // since the last pointerdown, so that the click that ends a drag can be ignored
  pointerPositions = new Map(); // by pointerId

  constructor(svg) {
    this.svg = svg;
    this.width = svg.viewBox.baseVal.width;
    this.height = svg.viewBox.baseVal.height;
    this.zoomToFit();
    svg.addEventListener("pointerdown", (event) => this.handlePointerDown(event));
    svg.addEventListener("pointermove", (event) => this.handlePointerMove(event));
    for (const eventType of ["pointerup", "pointercancel", "pointerleave"]) {
      svg.addEventListener(eventType, (event) => this.pointerPositions.delete(event.pointerId));
    }
    svg.addEventListener("wheel", (event) => this.handleWheel(event), { passive: false });
  }

  get viewport() {
    return this.svg.getBoundingClientRect();
  }

  get fitScale() {
    return Math.min(this.viewport.width / this.width, this.viewport.height / this.height, MAX_FIT_SCALE);
  }

  // Centres the viewport on (`x`, `y`), clamped so that part of the picture stays visible.
  setView(x, y, scale) {
    const width = this.viewport.width / scale;
    const height = this.viewport.height / scale;
    this.x = clamp(x, 0, this.width);
    this.y = clamp(y, 0, this.height);
    this.scale = scale;
    if (scale > 0) this.svg.setAttribute("viewBox", `${this.x - width / 2} ${this.y - height / 2} ${width} ${height}`);
  }

  zoomToFit() {
    this.userScale = 0;
    this.setView(this.width / 2, this.height / 2, this.fitScale);
  }

  // Takes the view of the previous picture's camera, if the two pictures are of similar size.
  restoreView({ x, y, scale, userScale, width, height }) {
    if (Math.abs(width / this.width - 1) + Math.abs(height / this.height - 1) > 0.2) return;
    this.userScale = userScale;
    this.setView(x, y, scale);
  }

  convertClientPoint(clientX, clientY) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.svg.getScreenCTM().inverse());
  }

  // Pans as little as possible to show `elements`. If they do not all fit, earlier ones take priority.
  revealElements(elements) {
    if (!this.viewport.width) return; // still hidden; the resize observer calls again once it is shown
    const scale = Math.max(this.userScale || this.fitScale, MIN_LEGIBLE_SCALE);
    const boundingBoxes = elements.map((element) => {
      const { left, top, right, bottom } = element.getBoundingClientRect();
      return [this.convertClientPoint(left, top), this.convertClientPoint(right, bottom)];
    });
    const computeCenter = (axis, viewportSize, pictureSize) => {
      const halfSize = viewportSize / scale / 2;
      let center = pictureSize <= 2 * halfSize ? pictureSize / 2 : clamp(this[axis], halfSize, pictureSize - halfSize);
      for (const [start, end] of boundingBoxes.toReversed()) {
        center = Math.max(center, end[axis] + FOLLOW_MARGIN - halfSize);
        center = Math.min(center, start[axis] - FOLLOW_MARGIN + halfSize);
      }
      return center;
    };
    const x = computeCenter("x", this.viewport.width, this.width);
    const y = computeCenter("y", this.viewport.height, this.height);
    this.setView(x, y, scale);
  }

  // Multiplies the scale by `factor`. The point `anchor` stays where it is on the screen.
  zoomBy(factor, anchor = this) {
    this.userScale = clamp(this.scale * factor, Math.min(this.fitScale, MIN_LEGIBLE_SCALE), MAX_SCALE);
    const ratio = this.scale / this.userScale;
    this.setView(anchor.x + (this.x - anchor.x) * ratio, anchor.y + (this.y - anchor.y) * ratio, this.userScale);
  }

  handlePointerDown(event) {
    if (this.pointerPositions.size === 0) this.hasDragged = false;
    this.pointerPositions.set(event.pointerId, { x: event.clientX, y: event.clientY });
  }

  // One pointer pans, and two pinch to zoom.
  handlePointerMove(event) {
    const previous = this.pointerPositions.get(event.pointerId);
    if (!previous) return;
    const current = { x: event.clientX, y: event.clientY };
    this.hasDragged ||= computeDistance(previous, current) > DRAG_THRESHOLD;
    if (!this.hasDragged) return;
    const otherPointer = [...this.pointerPositions.values()].find((position) => position !== previous);
    this.pointerPositions.set(event.pointerId, current);
    if (otherPointer) {
      const factor = computeDistance(current, otherPointer) / (computeDistance(previous, otherPointer) || 1);
      this.zoomBy(factor, this.convertClientPoint(otherPointer.x, otherPointer.y));
    } else {
      const { x, y, scale } = this;
      this.setView(x - (current.x - previous.x) / scale, y - (current.y - previous.y) / scale, scale);
    }
  }

  handleWheel(event) {
    // In an iframe, the wheel without a modifier key scrolls the notebook.
    if (window.parent !== window && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const deltaPixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
    this.zoomBy(Math.exp(-clamp(deltaPixels, -200, 200) / 400), this.convertClientPoint(event.clientX, event.clientY));
  }
}
