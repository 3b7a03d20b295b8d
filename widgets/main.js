// Connects a widget's model to its pictures on the page: those that it renders, and saved ones that it adopts.
import { whenGone } from "./kernel.js";
import { catchUp } from "./output.js";
import { followLinks } from "./links.js";
import { View } from "./view.js";

// A static picture lies in an <rlm-run>, which tells us when it appears, before the browser paints it.
if (!customElements.get("rlm-run")) {
  customElements.define(
    "rlm-run",
    class extends HTMLElement {
      connectedCallback() {
        queueMicrotask(() => document.dispatchEvent(new CustomEvent("rlm-run", { detail: this })));
      }
    },
  );
}

class Link {
  sections = new Map();
  hosts = new Map(); // Each element that shows this model, and its view once there is something to show.
  pictures = new WeakMap(); // What each host held before.
  requests = new Map();

  constructor(model) {
    this.model = model;
    this.send = (message) => this.isGone || model.send(message);
  }

  ask = (ask, id, details) =>
    new Promise((resolve) => {
      const request = Math.random(); // Other browser tabs get our answers too.
      this.requests.set(request, resolve);
      this.send({ ask, id, request, ...details });
    });

  hello() {
    // JupyterLab and Notebook keep all outputs in one document; other front ends put them out of our reach.
    this.send({ action: "hello", adopts: Boolean(document.querySelector(".jp-Notebook")) });
  }

  receive(message) {
    if ("version" in message) return catchUp(this.model, message);
    if ("request" in message) {
      this.requests.get(message.request)?.(message.answer);
      this.requests.delete(message.request);
      return;
    }
    const sections = message.order.map((key) => [key, message.sections[key] ?? this.sections.get(key)]);
    if (sections.some(([, html]) => html === undefined)) return this.hello();
    this.sections = new Map(sections);
    [this.deaf, this.comm, this.lastWords] = [message.deaf, message.comm, message.gone];
    for (const host of this.hosts.keys()) this.draw(host);
  }

  add(host) {
    if (!this.hosts.has(host)) {
      // An output that was replaced hands its view on, with all that the user opened and typed.
      const gone = [...this.hosts.keys()].findLast((other) => !other.isConnected);
      this.hosts.set(host, this.hosts.get(gone));
      this.hosts.delete(gone);
      this.pictures.set(host, [...host.childNodes]);
    }
    if (this.sections.size) this.draw(host);
    // A frame may come before the first host does, and the kernel must still learn that we adopt.
    if (!this.sections.size || !this.greeted) this.hello();
    this.greeted = true;
  }

  draw(host) {
    const view = this.hosts.get(host) ?? new View(this);
    this.hosts.set(host, view);
    if (view.root.parentNode !== host) view.attach(host);
    view.show(this.isGone ? new Map([["gone", this.lastWords], ...this.sections]) : this.sections, this.deaf);
    if (this.isGone) view.retire();
  }

  /** The kernel is gone: keep what is on the page, and say how to go on. */
  lose() {
    this.isGone = true;
    if (this.sections.size) for (const host of this.hosts.keys()) this.draw(host);
  }

  /** The kernel has let go of this run: put back the static picture, which needs no kernel. */
  close() {
    for (const host of this.hosts.keys()) host.replaceChildren(...this.pictures.get(host));
  }
}

export default () => {
  let link;
  return {
    initialize({ model }) {
      link = new Link(model);
      const adopt = (host) => host.dataset.picture === model.get("picture") && link.add(host);
      const appeared = ({ detail }) => adopt(detail);
      model.on("msg:custom", (message) => link.receive(message));
      document.addEventListener("rlm-run", appeared);
      document.querySelectorAll("rlm-run").forEach(adopt);
      catchUp(model);
      const unwatch = whenGone(model, () => link.comm, () => link.lose());
      const unfollow = followLinks(model, link);
      return () => {
        unfollow();
        unwatch();
        document.removeEventListener("rlm-run", appeared);
        link.close();
      };
    },
    render({ el }) {
      link.add(el);
    },
  };
};
