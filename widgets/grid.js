// The grid of a batch's calls: draws only the rows in sight, filters them, and shows the chosen call.
import { morphChildren, parse } from "./morph.js";

const PITCH = 16; // The side of a mark in pixels, as in calls.css.
const ROWS = 8;
const FILTER_FROM = 8;
const SLOW = 200; // Milliseconds for which the call before may stay in sight, so that walking the grid does not flicker.
const WAITS = '<p class="rlm-faint rlm-passing">This opens as soon as the kernel is free.</p>';

const SKELETON = `<div class="rlm-grid" tabindex="0" role="listbox" aria-label="Calls"><div></div></div>
  <div class="rlm-filter" hidden>
    <input class="rlm-entry" type="search" placeholder="Filter by text" aria-label="Filter calls by text">
    <label><input type="checkbox"> Failed only</label>
    <span class="rlm-faint" role="status"></span>
  </div>
  <div class="rlm-chosen" aria-live="polite"></div>`;

/** The items of stretches that are written as `value:count`. */
const expand = (stretches, item) =>
  stretches.split(" ").flatMap((stretch) => {
    const [value, count] = stretch.split(":");
    return Array.from({ length: Number(count ?? 0) }, (_, nth) => item(value, nth));
  });

export class Grid {
  states = [];
  shown = []; // The positions of the calls that pass the filter.
  matches = null;
  chosen = null;

  constructor(element, ask) {
    element.append(parse(SKELETON));
    this.element = element;
    this.ask = (what, details) => ask(what, element.dataset.grid, { ...details, alone: "alone" in element.dataset });
    [this.port, this.filter, this.detail] = element.children;
    [this.search, this.failedOnly] = this.filter.querySelectorAll("input");
    this.prefix = `rlm-${Math.random().toString(36).slice(2)}-`;
    this.port.onscroll = () => this.draw();
    this.port.onkeydown = (event) => this.move(event);
    this.port.onclick = ({ target }) => {
      const position = Number(target.dataset.position);
      if (!Number.isNaN(position)) this.choose(position === this.chosen ? null : position);
    };
    this.search.oninput = () => this.find();
    this.failedOnly.onchange = () => this.sift();
    // In the next frame, because drawing changes the height that is being observed.
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(this.port);
  }

  update() {
    const { states, slots } = this.element.dataset;
    if (this.encoded === states + slots) return;
    const before = this.states[this.chosen];
    this.encoded = states + slots;
    this.states = expand(states, (state) => state);
    this.slots = expand(slots, (first, nth) => (first ? Number(first) + nth : null));
    this.filter.hidden = this.states.length < FILTER_FROM;
    if (this.states[this.chosen] !== before) this.load();
    if (this.search.value) this.find();
    this.sift();
  }

  /** One search at a time: a large batch changes faster than it can be searched. */
  async find() {
    this.stale = true;
    if (this.finding) return;
    this.finding = true;
    while (this.stale) {
      this.stale = false;
      const text = this.search.value;
      this.matches = text ? await this.ask("find", { text }) : null;
      this.sift();
    }
    this.finding = false;
  }

  sift() {
    const failed = this.failedOnly.checked;
    const found = this.matches ?? [...this.states.keys()];
    this.shown = failed ? found.filter((position) => this.states[position] === "failed") : found;
    const count = `${this.shown.length.toLocaleString("en")} of ${this.states.length.toLocaleString("en")}`;
    this.filter.lastElementChild.textContent = failed || this.matches ? count : "";
    this.draw();
  }

  draw() {
    if (!this.port.clientWidth) return;
    this.columns = Math.max(Math.floor(this.port.clientWidth / PITCH), 1);
    const rows = Math.ceil(this.shown.length / this.columns);
    const first = Math.max(Math.min(Math.floor(this.port.scrollTop / PITCH), rows - ROWS), 0);
    const sheet = this.port.firstElementChild;
    sheet.style.cssText = `height:${rows * PITCH}px;padding-top:${first * PITCH}px`;
    const visible = this.shown.slice(first * this.columns, (first + ROWS + 1) * this.columns);
    while (sheet.children.length > visible.length) sheet.lastChild.remove();
    visible.forEach((position, at) => {
      const mark = sheet.children[at] ?? sheet.appendChild(document.createElement("i"));
      const [state, selected] = [this.states[position], `${position === this.chosen}`];
      const slot = this.slots[position];
      const name = slot === null ? `Call ${position + 1}` : `Slot ${slot}`;
      const title = slot === undefined ? "Queued" : `${name}: ${state}`;
      if (mark.id === this.prefix + position && mark.title === title && mark.ariaSelected === selected) return;
      const [id, className] = [this.prefix + position, `rlm-mark rlm-${state}`];
      Object.assign(mark, { id, className, title, role: "option", ariaSelected: selected });
      mark.dataset.position = position;
    });
  }

  move(event) {
    const { columns, shown } = this;
    const page = columns * ROWS;
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Enter: 0, " ": 0 };
    const step = { ...steps, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Escape") this.choose(null);
    if (step === undefined || !shown.length) return;
    event.preventDefault();
    const from = shown.indexOf(this.chosen);
    const at = from < 0 && event.key !== "End" ? 0 : Math.min(Math.max(from + step, 0), shown.length - 1);
    const top = Math.floor(at / columns) * PITCH;
    this.port.scrollTop = Math.min(Math.max(this.port.scrollTop, top + PITCH - this.port.clientHeight), top);
    this.choose(shown[at]);
  }

  choose(position) {
    this.chosen = position;
    this.port.setAttribute("aria-activedescendant", position === null ? "" : this.prefix + position);
    this.draw();
    this.load();
  }

  async load() {
    const position = this.chosen;
    const isNew = () => position === this.chosen && position !== this.described;
    const timer = setTimeout(() => isNew() && this.describe(null, WAITS), SLOW);
    const html = position === null ? "" : await this.ask("call", { position });
    clearTimeout(timer);
    if (position !== this.chosen) return;
    this.describe(position, html ?? '<p class="rlm-faint">This call has not been sent yet.</p>');
  }

  describe(position, html) {
    this.described = position;
    morphChildren(this.detail, parse(html));
  }

  /** The kernel is gone, so the calls that were under way will never end. */
  retire() {
    const count = this.states.filter((state) => ["running", "retrying", "queued"].includes(state)).length;
    if (!count) return;
    this.element.dataset.states = this.element.dataset.states.replace(/running|retrying|queued/g, "unfinished");
    this.update();
    const key = `<span><i class="rlm-mark rlm-unfinished"></i>${count.toLocaleString("en")} unfinished</span>`;
    this.element.nextElementSibling.append(parse(key));
  }
}
