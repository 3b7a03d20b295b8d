// The inspector and the console: fills the folds of variables, and remembers the lines that were typed.
import { morphChildren, parse } from "./morph.js";

const GONE = '<p class="rlm-problem">The kernel is gone, and this variable with it.</p>';
const UNREAD = '<p class="rlm-problem">The kernel could not give this value.</p>';

export class Inspector {
  moments = new WeakMap(); // When each open fold was read.
  typed = [];
  recalled = 0;

  /** `filled` is called when a fold has new contents, which may hold a table. */
  constructor(root, link, filled) {
    Object.assign(this, { root, link, filled });
    root.addEventListener("toggle", ({ target }) => target.open || this.forget(target), true);
    root.addEventListener("click", ({ target }) => this.click(target));
    root.addEventListener("keydown", (event) => this.key(event));
  }

  /** A value is read anew each time that its fold is opened, and whenever the run's code has gone on. */
  update() {
    for (const fold of this.root.querySelectorAll("details[data-inspect][open]")) {
      if (this.link.isGone) {
        if (!fold.wasRead) morphChildren(fold.lastElementChild, parse(GONE));
        continue;
      }
      const moment = fold.closest(".rlm-nested, .rlm").querySelector(":scope > [data-moment]")?.dataset.moment ?? "";
      const isShown = !fold.parentElement.closest("details:not([open])");
      if (isShown && !fold.reading && this.moments.get(fold) !== moment) this.read(fold, moment);
    }
  }

  async read(fold, moment) {
    const inside = fold.lastElementChild;
    this.moments.set(fold, moment);
    fold.reading = true;
    const next = parse((await this.link.ask("variable", fold.dataset.inspect)) ?? UNREAD);
    [fold.reading, fold.wasRead] = [false, true];
    // A table that is there keeps the user's search, order and page, and asks for its rows again.
    const [old, table] = [inside.querySelector(":scope > [data-table]"), [...next.children].find((each) => each.dataset.table)];
    if (old && table) [table.dataset.key, table.dataset.version] = [old.dataset.key, table.dataset.table];
    morphChildren(inside, next);
    this.filled();
    this.update();
  }

  forget(outer) {
    for (const fold of [outer, ...outer.querySelectorAll("details[data-inspect]")]) this.moments.delete(fold);
  }

  click(target) {
    if (target.dataset.action === "evaluate") this.sent(target.parentElement.querySelector("input"));
    if (target.dataset.action === "refresh") {
      this.forget(target.closest("details"));
      this.update();
    }
    // These buttons go away when they are clicked, and the focus would be lost with them.
    if (["cancel", "finish-block"].includes(target.dataset.action)) target.closest(".rlm-console").querySelector(".rlm-python").focus();
  }

  key(event) {
    const { target, key } = event;
    if (!target.matches(".rlm-python") || event.isComposing) return;
    if (key === "Enter") this.sent(target);
    if (key !== "ArrowUp" && key !== "ArrowDown") return;
    event.preventDefault();
    if (this.recalled === this.typed.length) this.draft = target.value;
    this.recalled = Math.min(Math.max(this.recalled + (key === "ArrowUp" ? -1 : 1), 0), this.typed.length);
    target.value = this.typed[this.recalled] ?? this.draft;
  }

  sent(field) {
    if (field.value.trim() && field.value !== this.typed.at(-1)) this.typed.push(field.value);
    [field.value, this.recalled] = ["", this.typed.length];
  }
}
