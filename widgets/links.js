// Opens links to notebooks. Jupyter does that for the links of a saved output, but not for those that a widget draws.

/** Opens a file by its address from the widget's notebook. False if this front end has no way to. */
export async function openFile(model, href) {
  const { resolver, linkHandler } = model.widget_manager?.rendermime ?? {};
  if (!resolver || !linkHandler) return false;
  const anchor = document.createElement("a");
  linkHandler.handleLink(anchor, decodeURIComponent(await resolver.resolveUrl(href)));
  document.body.append(anchor); // Some versions listen for the click on the body.
  anchor.click();
  anchor.remove();
  return true;
}

/** Follows the links in the live pictures of this model's `link`, and gives the function that stops that. */
export function followLinks(model, link) {
  const follow = (event) => {
    const anchor = event.target.closest?.("[data-live] a[data-notebook]");
    if (!anchor || ![...link.hosts.keys()].some((host) => host.contains(anchor))) return;
    event.preventDefault();
    openFile(model, anchor.getAttribute("href"));
  };
  document.addEventListener("click", follow, true);
  return () => document.removeEventListener("click", follow, true);
}
