"""Stands in for the widget's scripts: sends their messages to a real kernel, and reads the HTML that comes back."""

import html
import re
from itertools import count
from queue import Empty


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", re.sub("</?mark>", "", markup))).split())


def folds(markup):
    """By label, the id of each variable or entry that opens. Of two with one label, it is the later's."""
    found = re.findall(r'data-key="([^"]*)" data-inspect="([^"]*)"', markup)
    return {html.unescape(label): html.unescape(id) for label, id in found}


class Page:
    """Runs a cell that shows a widget."""

    def __init__(self, kernel, code):
        self.kernel, self.sections, self.comm, self.is_done = kernel, {}, None, False
        self._answers, self._numbers = {}, count()
        self._request = kernel.start(code, allow_stdin=True)
        self.until(lambda: self.comm)
        self.send(action="hello")

    @property
    def markup(self):
        return "".join(self.sections.values())

    def send(self, **content):
        data = {"comm_id": self.comm, "data": {"method": "custom", "content": content}}
        self.kernel.client.shell_channel.send(self.kernel.client.session.msg("comm_msg", data))

    def until(self, condition):
        while not (result := condition()):
            try:
                message = self.kernel.client.get_iopub_msg(timeout=60)
            except Empty:
                raise AssertionError(f"The page stays at: {words(self.markup)}") from None
            content, is_ours = message["content"], message["parent_header"].get("msg_id") == self._request
            assert message["msg_type"] != "error", "\n".join(content["traceback"])
            if is_ours and message["msg_type"] == "comm_open" and "picture" in content["data"]["state"]:
                self.comm = self.comm or content["comm_id"]
            elif is_ours and content.get("execution_state") == "idle":
                self.is_done = True
            elif content.get("comm_id", "") == self.comm and (sent := content["data"].get("content")):
                if "request" in sent:
                    self._answers[sent["request"]] = [sent["answer"]]
                elif "order" in sent:
                    known = self.sections | sent["sections"]
                    self.sections = {key: known.get(key, "") for key in sent["order"]}
        return result

    def sees(self, text):
        self.until(lambda: text in words(self.markup))

    def ask(self, what, id, **details):
        self.send(ask=what, id=id, request=(request := next(self._numbers)), **details)
        return self.until(lambda: self._answers.get(request))[0]

    def open(self, name, *labels):
        """A variable as the first cell that lists it opens it, and then entries of it."""
        markup = self.ask(
            "variable", next(folds(s)[name] for s in self.sections.values() if name in folds(s))
        )
        for label in labels:
            markup = self.ask("variable", folds(markup)[label])
        return markup

    def rows(self, markup, **query):
        return self.ask("rows", html.unescape(re.search(r'data-table="([^"]*)"', markup)[1]), query=query)

    def at_step(self, code):
        """Wait until this block waits for review, and give a function that runs it."""
        pattern = rf'data-ticket="([^"]*)".*<textarea[^>]*>{re.escape(html.escape(code, quote=False))}<'
        ticket = self.until(lambda: re.search(pattern, self.markup, re.S))[1]
        return lambda action="run": self.send(action=action, ticket=ticket, text=code)

    def end(self):
        self.until(lambda: self.is_done)
