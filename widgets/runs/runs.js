// The browser of stored runs. It takes the place of its picture on the page, and gives that back when the kernel goes.
import { whenGone } from "../kernel.js";
import { openFile } from "../links.js";

if (!customElements.get("rlm-runs")) {
  customElements.define(
    "rlm-runs",
    class extends HTMLElement {
      connectedCallback() {
        queueMicrotask(() => document.dispatchEvent(new CustomEvent("rlm-runs", { detail: this })));
      }
    },
  );
}

class Browser {
  constructor(host, model, ask) {
    Object.assign(this, { model, ask, frame: host.querySelector(".rlm") });
    this.picture = [...this.frame.childNodes];
    this.frame.innerHTML = model.get("opening");
    const root = this.frame.firstElementChild;
    this.search = root.querySelector(".rlm-search");
    this.page = root.querySelector(".rlm-listed");
    this.search.addEventListener("input", () => this.turn(0));
    root.addEventListener("click", ({ target }) => this.click(target));
    root.addEventListener("keydown", (event) => this.key(event));
    this.markControls();
  }

  close() {
    this.frame.replaceChildren(...this.picture);
  }

  /** Or JupyterLab takes Enter and the arrow keys as commands for the cell. */
  markControls() {
    for (const button of this.page.querySelectorAll("button")) button.dataset.lmSuppressShortcuts = "";
  }

  async turn(start, action) {
    const turn = (this.latest = {});
    this.page.ariaBusy = "true";
    const { html } = await this.ask({ ask: "page", search: this.search.value, start });
    if (turn !== this.latest) return;
    this.page.ariaBusy = "false";
    this.page.innerHTML = html;
    this.markControls();
    const enabled = (selector) => this.page.querySelector(`${selector}:enabled`);
    if (action) (enabled(`[data-action=${action}]`) ?? enabled("[data-start]"))?.focus();
  }

  click(target) {
    if (target.closest(".rlm-unfolded")) return;
    const { action, start } = target.closest("button")?.dataset ?? {};
    const row = target.closest("tr[data-key]");
    if (start) this.turn(Number(start), action);
    else if (action === "notebook") this.openNotebook(row);
    else if (row && (action || getSelection().isCollapsed)) this.toggle(row);
  }

  key(event) {
    if (event.target.closest(".rlm-unfolded") || event.ctrlKey || event.metaKey || event.altKey) return;
    event.stopPropagation();
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    const action = event.target.dataset.action === "notebook" ? "notebook" : "run";
    const stops = [this.search, ...this.page.querySelectorAll(`tr[data-key] > td > [data-action=${action}]`)];
    stops[stops.indexOf(event.target) + step]?.focus();
    event.preventDefault();
  }

  /** The cell below a row, made anew. */
  below(row) {
    if (row.nextElementSibling?.matches(".rlm-unfolded")) row.nextElementSibling.remove();
    const opened = Object.assign(document.createElement("tr"), { className: "rlm-unfolded" });
    row.after(opened);
    row.querySelector(".rlm-opener").ariaExpanded = "true";
    return Object.assign(opened.insertCell(), { colSpan: row.cells.length });
  }

  async toggle(row) {
    if (row.nextElementSibling?.matches(".rlm-unfolded")) {
      row.querySelector(".rlm-opener").ariaExpanded = "false";
      return row.nextElementSibling.remove();
    }
    const cell = this.below(row);
    cell.innerHTML = '<p class="rlm-faint">This opens as soon as the kernel is free.</p>';
    cell.innerHTML = (await this.ask({ ask: "run", key: Number(row.dataset.key) })).html ?? "";
  }

  async openNotebook(row) {
    row.ariaBusy = "true";
    const { href, html } = await this.ask({ ask: "notebook", key: Number(row.dataset.key) });
    row.ariaBusy = "false";
    if (!href || !(await openFile(this.model, href))) this.below(row).innerHTML = html ?? "";
  }
}

export default () => ({
  initialize({ model }) {
    const browsers = new Map();
    const requests = new Map();
    let comm;
    const ask = (question) =>
      new Promise((resolve) => {
        const request = Math.random(); // Other browser tabs get our answers too.
        requests.set(request, resolve);
        model.send({ ...question, request });
      });
    model.on("msg:custom", (answer) => {
      comm = answer.comm;
      requests.get(answer.request)?.(answer);
      requests.delete(answer.request);
    });
    const adopt = (host) => {
      if (host.dataset.picture !== model.get("picture") || browsers.has(host)) return;
      browsers.set(host, new Browser(host, model, ask));
      if (!comm) ask({ ask: "comm" });
    };
    const appeared = ({ detail }) => adopt(detail);
    const close = () => {
      document.removeEventListener("rlm-runs", appeared);
      browsers.forEach((browser) => browser.close());
    };
    document.addEventListener("rlm-runs", appeared);
    document.querySelectorAll("rlm-runs").forEach(adopt);
    const unwatch = whenGone(model, () => comm, close);
    return () => (unwatch(), close());
  },
});
