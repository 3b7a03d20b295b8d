// Puts a widget's latest output into a notebook that missed it. The other end is views/widget/saved_output.py.

/** Takes the kernel's `version` of the output, and the `output` itself if this page has asked for it. */
export async function catchUp(model, { version = Infinity, output } = {}) {
  const context = model.widget_manager?.context; // Only JupyterLab and Notebook 7 have one.
  await context?.ready;
  for (const { outputs } of context?.model.cells ?? []) {
    for (let at = 0; at < (outputs?.length ?? 0); at++) {
      const held = outputs.get(at).metadata.rlm;
      if (held?.picture !== model.get("picture") || held.version >= version) continue;
      if (!output) return model.send({ action: "output", version: held.version });
      outputs.set(at, output);
    }
  }
}
