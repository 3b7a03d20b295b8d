// The card of a review: turns keys and clicks into verdicts, and searches the labels when they are many.

const GLANCE = 300; // Milliseconds. A press sooner after a record appears was meant for the one before.
const plain = (text) => text.toLowerCase().replaceAll("_", " ").trim();

export class Card {
  at = 0; // Which of the labels found Enter gives.
  ticked = new Set(); // For an answer that is a list: the codes of its labels.
  answered = null; // The turn for which a press was sent.

  constructor(element, send) {
    Object.assign(this, { element, send });
    element.addEventListener("click", ({ target }) => this.click(target));
    element.addEventListener("keydown", (event) => this.key(event));
    element.addEventListener("input", () => this.find(0));
  }

  get search() {
    return this.element.querySelector("input");
  }

  /** After each frame. `focused` says that it had the focus, which a control that is gone has dropped. */
  update(focused) {
    const { turn } = this.element.dataset;
    if (turn !== this.turn) {
      [this.turn, this.since, this.at] = [turn, performance.now(), 0];
      const pressed = this.element.querySelectorAll('[data-review=tick][aria-pressed="true"]');
      this.ticked = new Set([...pressed].map(({ dataset }) => Number(dataset.code)));
      if (focused) this.focus();
    }
    this.find(this.at);
  }

  focus() {
    (this.search ?? this.element).focus({ preventScroll: true });
  }

  click(target) {
    this.press(target.closest("[data-review]"));
    if (getSelection().isCollapsed || target.closest("button")) this.focus();
  }

  press(button) {
    if (!button) return;
    const { review, code } = button.dataset;
    if (review !== "back" && performance.now() - this.since < GLANCE) return;
    if (review === "tick") {
      if (!this.ticked.delete(Number(code))) this.ticked.add(Number(code));
    } else {
      const entered = review === "enter" && { ticked: [...this.ticked], text: this.search?.value ?? "" };
      this.send({ review, code: Number(code ?? 0), ...entered, turn: this.turn });
      if (this.answered === this.turn) return; // The kernel takes one press for each record.
      this.answered = this.turn;
    }
    // Now, and not when the next record comes: what is typed meanwhile is meant for that one.
    if (this.search) this.search.value = "";
    this.find(0);
  }

  key(event) {
    const { key, target } = event;
    const { search, element } = this;
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    let button;
    if (key === "ArrowLeft" || key === "ArrowRight") {
      if (search?.value) return;
      button = element.querySelector(`[data-review=${key === "ArrowLeft" ? "back" : "skip"}]`);
    } else if (key === "Enter" && !target.matches("button, summary")) {
      const isSearching = search?.value && element.querySelector("[data-code]");
      button = element.querySelector(isSearching ? "[data-next]" : "[data-review=enter]");
    } else if (!search) {
      // By its place too, since some keyboards have their digits under Shift.
      const shown = /^[\dn]$/.exec(key)?.[0] ?? /^Digit(\d)$/.exec(event.code)?.[1];
      const named = { b: "back", s: "skip" }[key];
      if (!shown && !named) return;
      const keys = [...element.querySelectorAll("[data-code] kbd")];
      button = named
        ? element.querySelector(`[data-review=${named}]`)
        : keys.find(({ textContent }) => textContent === shown)?.parentElement;
    } else if (key === "ArrowDown" || key === "ArrowUp") {
      this.find(this.at + (key === "ArrowDown" ? 1 : -1));
    } else {
      if (key.length === 1 && key !== " ") this.focus();
      return;
    }
    event.preventDefault();
    if (!event.repeat) this.press(button);
  }

  /** Labels that are searched may be out of sight, so those that are ticked are also named beside Done. */
  showTicks() {
    const buttons = this.element.querySelectorAll("[data-review=tick]");
    buttons.forEach((button, code) => button.setAttribute("aria-pressed", this.ticked.has(code)));
    const named = this.element.querySelector("output");
    if (named) named.textContent = [...this.ticked].map((code) => buttons[code].textContent).join(", ");
  }

  /** Show the labels that have every word typed, and mark one. A whole label comes before those that hold it. */
  find(at) {
    this.showTicks();
    if (!this.search) return;
    const text = plain(this.search.value);
    const found = [];
    for (const button of this.element.querySelectorAll("[data-code]")) {
      const name = plain(button.textContent);
      button.hidden = !text.split(/\s+/).every((word) => name.includes(word));
      button.style.order = name === text ? -1 : "";
      button.tabIndex = -1;
      button.removeAttribute("data-next");
      if (!button.hidden) name === text ? found.unshift(button) : found.push(button);
    }
    this.at = Math.max(Math.min(at, found.length - 1), 0);
    const marked = text ? found[this.at] : this.element.querySelector('[data-review=give][aria-pressed="true"]');
    if (text) marked?.setAttribute("data-next", "");
    if (marked) marked.parentElement.scrollTop = marked.offsetTop - 28;
  }
}
