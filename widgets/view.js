// One picture on the page: applies the kernel's frames and passes on what the user does.
import { Grid } from "./grid.js";
import { Inspector } from "./inspect.js";
import { arrange, morph, morphChildren, parse, touched } from "./morph.js";
import { Card } from "./review.js";
import { Table } from "./table.js";

const UNDER_WAY = "[data-under-way], [data-state=running], [data-state=paused], [data-state=step], [data-state=consent]";
const GOES_ON = ["proceed", "step", "finish-block", "stop"]; // Beside any answer to what waits.

export class View {
  root = document.createElement("div");
  sections = new Map(); // By key: the element, and the markup that it shows.
  parts = new WeakMap(); // The grid or table that each element holds.
  loaded = new WeakMap();
  scrolled = new Set();
  focused = null;
  unsent = []; // What the user had typed into fields that then went away.

  constructor(link) {
    this.link = link;
    const { root } = this;
    root.className = "rlm tex2jax_ignore mathjax_ignore";
    root.dataset.live = "";
    root.addEventListener("click", (event) => this.click(event));
    root.addEventListener("keydown", (event) => this.key(event));
    root.addEventListener("pointermove", (event) => this.drag(event));
    root.addEventListener("change", ({ target }) => target.name === "at" && this.slide(target.value));
    root.addEventListener("toggle", () => this.fill(), true);
    root.addEventListener("scroll", ({ target }) => this.noteScroll(target), true);
    this.inspector = new Inspector(root, link, () => this.startParts());
    root.addEventListener("focusin", ({ target }) => (this.focused = target));
    root.addEventListener("focusout", () => {
      setTimeout(() => root.isConnected && !root.matches(":focus-within") && (this.focused = null));
    });
  }

  noteScroll(element) {
    element.rlmScroll = [element.scrollLeft, element.scrollTop];
    this.scrolled.add(element);
  }

  /** Move into `host`. An element that leaves the page forgets its scrolling and focus, so put them back. */
  attach(host) {
    host.replaceChildren(this.root);
    for (const element of this.scrolled) {
      if (element.isConnected) element.scrollTo(...element.rlmScroll);
      else this.scrolled.delete(element);
    }
    this.focused?.focus({ preventScroll: true });
  }

  show(sections, deaf) {
    const before = this.sections;
    const judging = this.card?.element.matches(":focus-within") || (!this.card?.element.isConnected && this.asked);
    const drafts = this.drafts();
    this.sections = new Map();
    for (const [key, html] of sections) {
      let element = before.get(key)?.element;
      if (!element) element = parse(html).firstChild;
      else if (before.get(key).html !== html) morph(element, parse(html).firstChild);
      this.sections.set(key, { element, html });
    }
    const elements = [...this.sections.values()].map(({ element }) => element);
    this.keepUnsent(drafts.filter((field) => !elements.some((element) => element.contains(field))));
    arrange(this.root, [...elements.slice(0, 2), ...this.unsent, ...elements.slice(2)]);
    this.root.toggleAttribute("data-deaf", deaf);
    const review = elements.find((element) => element.dataset.ticket);
    // Whoever answered the last block from the keyboard can answer this one without looking for it.
    if (review && this.reviewing && this.reviewing !== review) {
      if (!document.activeElement.matches("input, textarea, [contenteditable]")) {
        review.querySelector("textarea")?.focus();
      }
      this.reviewing = null;
    }
    const card = this.sections.get("card")?.element;
    if (card) {
      if (this.card?.element !== card) this.card = new Card(card, this.link.send);
      this.card.update(judging);
      this.asked = false;
    }
    this.fill();
  }

  /** The note, the console's line and the block, where they hold something that was typed and not sent. */
  drafts() {
    const fields = this.root.querySelectorAll(".rlm-panel :is(input[data-enter], textarea):enabled");
    return [...fields].filter((field) => field.value.trim() && field.value !== (field.decided ?? field.defaultValue));
  }

  keepUnsent(fields) {
    for (const field of fields) {
      const line = parse('<p class="rlm-unsent" role="status"><b></b><bdi></bdi></p>').firstChild;
      line.firstChild.textContent = field.dataset.enter === "note" ? "This note was not sent: " : "This code was not run: ";
      line.lastChild.textContent = field.value;
      this.unsent.push(line);
    }
  }

  /** With no kernel, only folds, the slider and Copy still work. The styles hide what is disabled here. */
  retire() {
    const all = (selector) => this.root.querySelectorAll(selector);
    this.root.toggleAttribute("data-deaf", true);
    this.root.toggleAttribute("data-gone", true);
    this.keepUnsent(this.drafts());
    this.root.append(...this.unsent);
    for (const part of all("[data-table], [data-grid]")) this.parts.get(part)?.retire();
    for (const control of all("button:not(.rlm-copy), select, textarea, input:not([name=at])")) control.disabled = true;
    for (const part of all(".rlm-grid, .rlm-card")) part.removeAttribute("tabindex");
    for (const fold of all("details[data-ask]")) fold.inert = !fold.lastElementChild.querySelector(":scope > :not(.rlm-passing)");
    for (const status of all(UNDER_WAY)) {
      if (status.dataset.state) [status.dataset.state, status.title] = ["interrupted", "Cut off"];
      if (status.textContent) status.textContent = "Cut off";
    }
  }

  /** Start the grids and tables, and fetch what open folds lack. */
  fill() {
    this.startParts();
    this.inspector.update();
    for (const fold of this.root.querySelectorAll("details[data-ask][open]")) {
      const { ask, id, version } = fold.dataset;
      const loaded = this.loaded.get(fold);
      if (loaded === "pending" || (version && loaded === version)) continue;
      this.loaded.set(fold, "pending");
      this.link.ask(ask, id).then((html) => {
        this.loaded.set(fold, version);
        morphChildren(fold.lastElementChild, parse(html ?? ""));
        if (fold.dataset.version === version) this.startParts();
        else this.fill();
      });
    }
  }

  startParts() {
    for (const element of this.root.querySelectorAll("[data-grid], [data-table]")) {
      const Part = element.dataset.grid ? Grid : Table;
      if (!this.parts.has(element)) this.parts.set(element, new Part(element, this.link.ask));
      this.parts.get(element).update();
    }
  }

  click({ target }) {
    for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) {
      touched.add(fold);
    }
    const button = target.closest("[data-action]");
    if (button) this.act(button.dataset.action, button);
  }

  key(event) {
    const { target } = event;
    // JupyterLab would take these as commands for the cell. Saving and its other chords still reach it.
    if (event.key === "Enter" || !(event.ctrlKey || event.metaKey || event.altKey)) event.stopPropagation();
    if (event.key !== "Enter" || event.isComposing) return;
    const runs = target.matches("textarea") && (event.shiftKey || event.ctrlKey || event.metaKey);
    const action = runs ? "run" : target.dataset.enter;
    if (!action) return;
    event.preventDefault();
    this.act(action, target);
  }

  async act(action, source) {
    if (action === "copy") {
      await navigator.clipboard.writeText(source.previousElementSibling.textContent);
      source.textContent = "Copied";
      setTimeout(() => (source.textContent = "Copy"), 1200);
      return;
    }
    if (action === "review") {
      this.asked = true; // The card takes the focus from the button that it replaces.
      return this.link.send({ action, text: source.parentElement.querySelector("select").value });
    }
    const panel = source.closest(".rlm-panel");
    // Whoever writes a note and then lets the run go on, or stops it, means the note to count.
    const note = this.drafts().find((field) => field.dataset.enter === "note");
    if (note && (panel?.dataset.ticket || GOES_ON.includes(action))) this.act("note", note);
    const field = panel?.querySelector("textarea, input");
    this.link.send({ action, ticket: panel?.dataset.ticket, text: field?.value });
    if (action === "note") field.value = "";
    else if (panel) this.reviewing = panel;
    if (field?.matches("textarea")) field.decided = field.value;
  }

  drag({ buttons, target }) {
    const stop = buttons === 1 && target.closest(".rlm-slider label")?.control;
    if (stop && !stop.checked) stop.click();
  }

  slide(number) {
    for (const fold of this.root.querySelectorAll(":scope > [data-number]")) {
      touched.add(fold);
      fold.open = fold.dataset.number === number;
    }
  }
}
