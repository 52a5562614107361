"use strict";
// Moving marks on axes that were drawn in Python, and the few helpers that every script needs.

const find = (name, within = document) => within.querySelector(`[data-test="${name}"]`);
const readData = (id) => JSON.parse(document.getElementById(id).textContent);
const total = (values) => values.reduce((sum, value) => sum + value, 0);
const meanSquare = (a, b) => total(a.map((value, i) => (value - b[i]) ** 2)) / a.length;
const lowest = (values) => values.indexOf(Math.min(...values));
const rounded = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 }).replace("-", "−");

/** Show a number, and keep it unrounded in `data-value`. */
function show(element, value, text = rounded(value)) {
  element.textContent = text;
  element.dataset.value = value;
}

/** Maps between data and drawing along one axis, each way. */
function scale([low, high, isLog], start, length) {
  const [bend, unbend] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const span = bend(high) - bend(low);
  const to = (value) => start + (length * (bend(value) - bend(low))) / span;
  to.back = (place) => Math.min(high, Math.max(low, unbend(bend(low) + (span * (place - start)) / length)));
  return Object.assign(to, { low, high });
}

class Frame {
  constructor(figure) {
    this.svg = figure.querySelector("svg");
    const { box, x, y } = JSON.parse(this.svg.dataset.frame);
    const [left, top, width, height] = box;
    this.x = scale(x, left, width);
    this.y = scale(y, top + height, -height);
    // An inner <svg> clips the curves that leave the axes.
    this.clipped = this.add("svg", "", this.svg);
    this.set(this.clipped, { x: left, y: top, width, height, viewBox: box.join(" ") });
    this.clipped.style.cssText = `width:${width}px;height:${height}px`;
  }

  add(tag, style, parent = this.clipped) {
    const element = parent.appendChild(document.createElementNS(this.svg.namespaceURI, tag));
    return this.set(element, { class: style });
  }

  set(element, attributes) {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  }

  /** A new path, as the function that moves it. */
  path(style) {
    const element = this.add("path", style);
    return (xs, ys) => this.set(element, { d: `M${xs.map((x, i) => `${this.x(x)},${this.y(ys[i])}`).join("L")}` });
  }

  /** A new set of dots, as the function that moves them. */
  dots(style, r = 4) {
    const group = this.add("g", "", this.svg);
    return (xs, ys) => {
      while (group.children.length > xs.length) group.lastChild.remove();
      while (group.children.length < xs.length) this.add("circle", style, group);
      return xs.map((x, i) => this.set(group.children[i], { cx: this.x(x), cy: this.y(ys[i]), r }));
    };
  }

  /** A new upright line, as the function that moves it. */
  cursor() {
    const move = this.path("dash ink");
    return (x) => move([x, x], [this.y.low, this.y.high]);
  }

  /** Where a pointer event happened, in the data's units. */
  locate(event) {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    return [this.x.back(point.x), this.y.back(point.y)];
  }
}
