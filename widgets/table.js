// A table of records or of a DataFrame: holds what the user chose, and asks the kernel for that page.
import { morphChildren, parse, taken } from "./morph.js";

const REST = 10; // A page is fetched again for new answers only after this many times as long as it took.

export class Table {
  query = {}; // The fields of Query, in views/tables/sheet.py.
  due = 0;
  pending = null; // The dropdown that keys have changed, until its label is stored or taken back.

  constructor(element, ask) {
    this.element = element;
    this.ask = (what, details) => ask(what, element.dataset.table, details);
    this.page = element.querySelector(":scope > .rlm-page");
    this.said = element.querySelector(":scope > .rlm-said");
    this.choices = JSON.parse(element.dataset.choices);
    element.addEventListener("click", ({ target }) => this.click(target));
    element.addEventListener("input", ({ target }) => this.input(target));
    for (const type of ["keydown", "keypress"]) element.addEventListener(type, (event) => this.key(event));
    // Later, because a picture that is saved anew takes the focus away for a moment.
    element.addEventListener("focusout", () => setTimeout(() => this.pending !== document.activeElement && this.commit()));
  }

  /** After each frame. */
  update() {
    this.showChoices();
    if (!taken.has(this.page) || this.version === this.element.dataset.version || this.timer) return;
    const refresh = () => {
      this.timer = null;
      if (this.version !== this.element.dataset.version) this.load();
    };
    this.timer = setTimeout(refresh, Math.max(this.due - performance.now(), 0));
  }

  click(target) {
    const { query } = this;
    const { label, column, sort, page, row } = target.closest("[data-label], [data-sort], [data-page], tr")?.dataset ?? {};
    if (label !== undefined) {
      const again = query.label === label && query.labelled === Number(column);
      this.filter({ label: again ? null : label, labelled: Number(column) });
    } else if (sort) {
      const again = query.sort === Number(sort);
      this.filter({ sort: again && query.descending ? null : Number(sort), descending: again && !query.descending });
    } else if (page) {
      this.choose({ page: Number(page) });
    } else if (row && !target.closest("select") && (target.closest("button") || getSelection().isCollapsed)) {
      this.choose({ opened: query.opened === Number(row) ? null : Number(row) });
    }
  }

  input(target) {
    if (target.matches("select")) this.pick(target);
    else if (target.dataset.only) this.filter({ only: target.checked ? target.dataset.only : null });
    else this.filter({ text: target.value });
  }

  /** A closed dropdown changes at each key, within that key's event. A choice from its open list comes by itself. */
  key(event) {
    if (!event.target.matches("select")) return;
    this.keyed = true;
    setTimeout(() => (this.keyed = false));
    if (event.target !== this.pending || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Enter") this.commit();
    else this.takeBack();
  }

  pick(select) {
    if (this.pending !== select) this.commit();
    this.pending = select;
    if (this.keyed) this.say("Not stored yet. Enter stores it, and Escape takes it back.");
    else this.commit();
  }

  takeBack() {
    if (this.pending) this.pending.shown = null;
    this.pending = null;
    this.say("");
    this.showChoices();
  }

  commit() {
    const select = this.pending;
    if (!select) return;
    const { column, value } = select.dataset;
    const before = this.choices[column].indexOf(value);
    if (select.selectedIndex === before && !select.storing) return this.takeBack();
    this.pending = null;
    this.correct(select, before);
  }

  say(text, isProblem = false) {
    if (!this.said) return;
    this.said.textContent = text;
    this.said.classList.toggle("rlm-problem", isProblem);
  }

  /** The kernel is gone, so each dropdown goes back to the label that is known to be stored. */
  retire() {
    for (const select of this.page.querySelectorAll("select")) [select.shown, select.storing] = [null, 0];
    this.takeBack();
  }

  filter(changes) {
    this.say("");
    this.choose({ ...changes, page: 0, opened: null, held: [] });
  }

  choose(changes) {
    Object.assign(this.query, changes);
    taken.add(this.page);
    this.page.toggleAttribute("data-stale", true);
    this.showChoices();
    this.load();
  }

  /** One request at a time: the user types faster than a large table is searched. */
  async load() {
    this.stale = true;
    if (this.loading) return;
    this.loading = true;
    while (this.stale) {
      const began = performance.now();
      [this.stale, this.version] = [false, this.element.dataset.version];
      const html = await this.ask("rows", { query: { ...this.query } });
      this.due = performance.now() + REST * (performance.now() - began);
      morphChildren(this.page, parse(html ?? '<p class="rlm-problem">The kernel could not give these rows.</p>'));
      this.showChoices();
      this.showMarks();
    }
    this.loading = false;
    this.page.removeAttribute("data-stale");
    this.sayStored();
  }

  async correct(select, before) {
    const [row, column] = [select.closest("tr").dataset.row, select.dataset.column].map(Number);
    const choice = select.selectedIndex;
    this.query.held = [...(this.query.held ?? []), [row, column, before]];
    select.storing = (select.storing ?? 0) + 1;
    taken.add(this.page);
    this.say("Storing…");
    const problem = await this.ask("correct", { row, column, choice });
    if (problem === "") select.dataset.value = this.choices[column][choice];
    [select.shown, select.storing] = [null, select.storing - 1];
    if (problem !== "") this.say(problem ?? "The answer could not be changed.", true);
    else [this.stored, select.hadNone] = [select, before < 0];
    this.load();
  }

  /** Only the row as the kernel draws it tells whether a choice made a correction or took one back. */
  sayStored() {
    const select = this.stored;
    this.stored = null;
    if (!select || this.pending) return;
    const [label, place] = [`“${select.dataset.value}”`, select.ariaLabel];
    const undone = !select.hadNone && select.isConnected && !select.closest("tr").querySelector(".rlm-yours");
    this.say(undone ? `Correction undone: ${label} is the model's own ${place}.` : `Stored ${label} as the ${place}.`);
  }

  /** Frames know nothing of the user's choices, and carry a column's labels once and not for each row. */
  showChoices() {
    const { query, element } = this;
    for (const bar of element.querySelectorAll("[data-label]")) {
      bar.ariaPressed = bar.dataset.label === query.label && Number(bar.dataset.column) === query.labelled;
    }
    for (const box of element.querySelectorAll("[data-only]")) box.checked = box.dataset.only === query.only;
    for (const select of this.page.querySelectorAll("select")) {
      const { column, value } = select.dataset;
      if (select.shown === value || select === this.pending || select.storing) continue;
      if (!select.length) select.append(...this.choices[column].map((label, at) => new Option(label, at)));
      [select.selectedIndex, select.shown] = [this.choices[column].indexOf(value), value];
    }
  }

  /** Bring a newly opened record's lines into sight, among the others of its call. */
  showMarks() {
    for (const text of this.page.querySelectorAll(".rlm-opened pre:has(mark)")) {
      if (!text.placed) text.scrollTop = text.querySelector("mark").offsetTop - text.clientHeight * 0.4;
      text.placed = true;
    }
  }
}
