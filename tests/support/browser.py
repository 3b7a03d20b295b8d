"""A real JupyterLab in Chromium, for the widget's tests, its benchmark and its screenshot."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import nbformat

from helpers import BIN, until

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MISSING = [name for name in ("playwright", "jupyterlab") if not find_spec(name)] + ["chromium"] * (
    not CHROMIUM
)
PATIENCE = 90_000  # Milliseconds. It only turns a hang into a failure.

KERNEL = "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel"


@contextmanager
def lab(folder, command=(sys.executable, "-m", "jupyterlab")):
    """Serves `folder` on loopback, with none of the user's settings or keys."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    home, token = Path(folder, ".jupyter"), secrets.token_hex(16)
    home.mkdir()
    env = {k: v for k, v in os.environ.items() if not k.startswith("RLM_") and not k.endswith("_API_KEY")}
    env |= {f"JUPYTER_{name}_DIR": str(home / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    env |= {"IPYTHONDIR": str(home), "RLM_API_KEY_FILE": "none", "PATH": f"{BIN}{os.pathsep}{env['PATH']}"}
    env["LOGNAME"] = "kim"  # The default coder. A module's lab starts before a test's fixtures set it.
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    quiet = home / "CONFIG/lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
    quiet.parent.mkdir(parents=True)
    quiet.write_text('{"fetchNews": "false"}')
    with open(home / "log", "w") as log:
        process = subprocess.Popen([*command, *options], cwd=folder, env=env, stdout=log, stderr=log)
    try:
        written = until(
            lambda: "".join(path.read_text() for path in home.glob("RUNTIME/jpserver-*.json")), 120
        )
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM)
            yield Lab(browser, json.loads(written)["url"], token, Path(folder))
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):  # JupyterLab now and then hangs on its way out.
            process.wait(20)
        process.kill()
        process.wait()


class Lab:
    def __init__(self, browser, url, token, folder):
        self.url, self.token, self.folder = url, token, folder
        self.browser = browser
        self.context = self.window()

    def window(self, **options):
        options = {"viewport": {"width": 1200, "height": 1000}} | options
        context = self.browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        context.set_default_timeout(PATIENCE)
        return context

    def open(self, *cells, kernel="rlm", app="lab", name=None):
        """A new notebook of these code cells, in a tab of its own, with its kernel ready."""
        path = self.folder / f"{name or secrets.token_hex(4)}.ipynb"
        spec = {"kernelspec": {"name": kernel, "display_name": kernel}}
        nbformat.write(
            nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)], metadata=spec), path
        )
        tab = Tab(self, path, app)
        tab.visit()
        tab.page.wait_for_function(f"window.jupyterapp && {KERNEL}?.status === 'idle'")
        return tab

    def stop_kernels(self):
        headers = {"Authorization": f"token {self.token}"}
        for session in self.context.request.get(f"{self.url}api/sessions", headers=headers).json():
            self.context.request.delete(f"{self.url}api/sessions/{session['id']}", headers=headers)

    def reset(self):
        for page in self.context.pages:
            page.close()
        self.stop_kernels()
        # The next test is another user, who has labelled nothing and paid for nothing.
        for kept in ("rlm-labels", ".rlm/answers", ".rlm/verdicts"):
            shutil.rmtree(self.folder / kept, ignore_errors=True)


class Tab:
    def __init__(self, lab, path, app):
        self.lab, self.path, self.app = lab, path, app
        self.page = lab.context.new_page()
        self.page.on("dialog", lambda dialog: dialog.accept())
        self.widget = self.page.locator(".rlm[data-live]")

    def visit(self):
        route = f"lab/workspaces/{secrets.token_hex(4)}/tree" if self.app == "lab" else "notebooks"
        self.page.goto(
            f"{self.lab.url}{route}/{self.path.relative_to(self.lab.folder)}?token={self.lab.token}"
        )
        self.page.locator(".jp-Notebook .jp-Cell").first.wait_for()

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, given]) => void jupyterapp.commands.execute(name, given)", [name, arguments]
        )

    def run(self):
        self.command("notebook:run-all-cells")

    def run_cell(self, at, code):
        """Type `code` over a cell, and run that one."""
        edit = """([at, code]) => {
            const notebook = jupyterapp.shell.currentWidget.content;
            notebook.activeCellIndex = at;
            notebook.activeCell.model.sharedModel.setSource(code);
        }"""
        self.page.evaluate(edit, [at, code])
        self.command("notebook:run-cell")

    def wait_until_done(self):
        self.page.wait_for_function(
            "[...jupyterapp.shell.currentWidget.model.cells].every(cell => cell.executionCount)"
        )

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        return nbformat.read(self.path, 4)

    def button(self, name):
        return self.widget.get_by_role("button", name=name, exact=True)
