"""A scripted stand-in for a learner who has no model. It answers what the lessons ask, and refuses the rest.

It is not a language model. Its turns are the fixed replies in replies.toml, whose code really runs.
Its answers to sub-calls come from the keyword rules below, which were written with the data in view.
"""

import re
import tomllib
from functools import partial
from pathlib import Path

import sub_calls
from sub_calls import refusal

REPLIES = tomllib.loads(Path(__file__).with_name("replies.toml").read_text(encoding="utf-8"))

# For each instruction, the first pattern that matches gives the label.
RULES = {
    "What is this ticket about?": {
        "refund": r"refund|money back|reimburse|charged twice|credited|you owe|what I paid",
        "account": r"account|log ?in|sign in|password|email|newsletter|loyalty",
        "delivery": r"parcel|package|deliver|courier|driver|tracking|\bship|dispatch|depot|arrive",
        "product": r"",
    },
    "What kind of note is this?": {
        "question": r"\?",
        "defect": r"\b(bug|broken|wrong|hack|fails?|incorrect|doesn't|does not|not quite)\b",
        "plan": r"",
    },
}

# A question or a note may have several paragraphs. It ends where one of the loop's own begins.
_END = (
    r"(?=\n\n(?:RETURN must be given: |A note from the user: |The user will run this analysis again"
    r"|The user's own variables|These variables may no longer|A block's output is cut|\[Iteration )|\Z)"
)
_ASKED = re.compile(r"(?:^|\n\n)(Instructions|Question|A note from the user):\s(.*?)" + _END, re.DOTALL)
_EDITED = re.compile(r"The user changed this block to:\n(.*)", re.DOTALL)
_FAILED = re.compile(r"^(Traceback \(|\w*Error[:(]|The block was skipped)", re.MULTILINE)
_ALL_AT_ONCE = re.compile(
    r"(\[\{.*\}\])\n\nHow many of these tickets ask for a refund\?"
    r'(\n\nAnswer with JSON only, to this JSON Schema: \{"type": "integer"\})?'
)


def reply(messages):
    """It finds its place from the conversation, so that cells can be run again and in any order."""
    first, *rest = (message["content"] for message in messages)
    if not rest:
        return by_rule(first)
    if first == REPLIES["rules_of_lesson_2"]:
        opening, *turns = re.split(r"\n\n.*?```\nOutput:\n", rest[0], flags=re.DOTALL)
        return _turn([opening.replace("\nQuestion: ", "\n\nQuestion: ", 1).strip(), *turns], calls=True)
    if "\n[Iteration " not in rest[-1]:
        raise refusal("it cannot follow a system prompt of yours.")
    # Only the rules of a run that may make sub-calls mention llm_map.
    return _turn(rest[::2], calls="llm_map" in first, written=rest[1::2])


def _turn(told, calls, written=()):
    """The next reply, after everything that it was `told` and has `written` in this conversation."""
    script, replies, done = None, [], 0
    for number, message in enumerate(told):
        if done and not _went_as_planned(replies[done - 1], message, fails=script.get("fails") == done):
            raise refusal("it cannot adapt to a block that failed, was skipped or now makes other variables.")
        for kind, text in _ASKED.findall(message):
            script = _script(kind, text.strip(), script, len(replies) - done, message)
            replies, done = script["replies"] if calls else script.get("without_calls", script["replies"]), 0
        if script is None or done == len(replies):
            raise refusal("its script for this question ended with no answer that fits.")
        if written[number : number + 1] and written[number].strip() != replies[done].strip():
            raise refusal("it cannot go on from a reply that is not its own.")
        done += 1
    return replies[done - 1]


def _script(kind, text, earlier, left, message):
    """The script for a question or a note. The `earlier` one has so many replies `left`."""
    if kind == "Instructions":
        raise refusal("it cannot follow instructions=.")
    key = "question" if kind == "Question" else "note"
    script = next((each for each in REPLIES["script"] if each.get(key) == text), None)
    if script is None:
        raise refusal(f"it knows only the lessons' own {key}s, word for word.")
    if follows := script.get("follows"):
        # A note takes the place of the last reply, and a follow-up comes after it.
        fits = earlier is script or (earlier and earlier.get("question") == follows)
        new_data = "A follow-up question." in message and "`context` is unchanged." not in message
        if not fits or left != (key == "note") or new_data:
            raise refusal(f'it knows this {key} only at the end of a run of "{follows}", on the same data.')
    return script


def _went_as_planned(reply, report, fails):
    """If not, the next reply's code might read variables that an earlier run left, and be quietly wrong."""
    report = _ASKED.split(report)[0]
    if edited := _EDITED.search(report):
        made = partial(re.findall, r"(?m)^(\w+) *=")
        return not _FAILED.search(report) and (fails or set(made(reply)) <= set(made(edited[1])))
    return fails or not _FAILED.search(report)


def by_rule(prompt):
    """The reply to a sub-call."""
    if tickets := _ALL_AT_ONCE.fullmatch(prompt):
        texts, rules = re.findall(r'"text": ?"(.*?)"', tickets[1]), RULES["What is this ticket about?"]
        if texts:
            return str(sum(_label(rules, text) == "refund" for text in texts))
    return sub_calls.answer(prompt, {each: (rules, partial(_label, rules)) for each, rules in RULES.items()})


def _label(rules, text):
    return next(label for label, pattern in rules.items() if re.search(pattern, text, re.IGNORECASE))
