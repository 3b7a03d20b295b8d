"""Images in prompts, records and contexts. The replies are scripted, and name the colour of what arrived."""

import io
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image, ImageSequence

from helpers import command
from loopback import Say, Status, repl
from rlm_kernel import BudgetError, CallError, ConfigError, Scripted, TraceError, llm, llm_batch, llm_map, rlm

COLOURS = {"red": (255, 0, 0), "green": (0, 128, 0), "blue": (0, 0, 255), "white": (255, 255, 255)}


def opened(data):
    return Image.open(io.BytesIO(data))


def colour(data):
    pixel = opened(data).convert("RGB").getpixel((0, 0))
    return min(COLOURS, key=lambda name: sum(abs(a - b) for a, b in zip(COLOURS[name], pixel, strict=True)))


def looks(seen):
    return " ".join(map(colour, seen.images)) or "nothing"


def plain(name, size=(40, 30)):
    return Image.new("RGB", size, name)


def saved(name, file, **options):
    Path(file).parent.mkdir(exist_ok=True)
    plain(name).save(file, **options)
    return Path(file)


@pytest.fixture
def server(server):
    server.sub = looks
    return server


def test_each_kind_of_image_arrives_in_its_place(server):
    figure = pytest.importorskip("matplotlib.figure").Figure(facecolor="blue")
    figure.text(0.5, 0.5, "A")
    files = [saved("green", f"a.{suffix}") for suffix in ("png", "JPG", "webp", "gif")]
    assert llm(["First", plain("red"), "then", figure, *files]) == "red blue green green green green"
    assert server.subs[0].prompt.split() == ["First", "<image>", "then", "<image>" * 5]
    assert llm_batch([files[0], {"prompt": "What?", "input": plain("red")}, "Text"]) == [
        "green",
        "red",
        "nothing",
    ]


def test_a_record_with_an_image_gets_a_call_of_its_own_and_rows_keep_their_fields(server):
    frame = pd.DataFrame({"shop": ["A", "B"], "photo": [saved("red", "a.png"), plain("blue")]})
    assert llm_map("Colour?", frame) == ["red", "blue"]
    assert sorted(seen.prompt for seen in server.subs)[0] == 'Colour?\n\n{"shop": "A", "photo": "<image>"}'
    assert llm_map("Colour?", [["Front", plain("red"), "Back", plain("green")]]) == ["red green"]


def test_per_call_packs_images_each_on_its_own_line(server):
    def answer(seen):
        pairs = zip(seen.records, seen.images, strict=True)
        return str({"results": [{"id": id, "value": colour(data)} for id, data in pairs]}).replace("'", '"')

    server.sub = answer
    assert llm_map("Colour?", [plain("red"), plain("blue")], per_call=2) == ["red", "blue"]
    assert len(server.subs) == 1


def test_a_photo_is_sent_upright_small_and_without_its_metadata(server):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "The secret maker"
    noise = Image.frombytes("RGB", (3200, 1600), random.Random(0).randbytes(3200 * 1600 * 3))
    noise.save("photo.jpg", exif=exif)
    llm(Path("photo.jpg"))
    (data,) = server.subs[0].images
    assert opened(data).size == (784, 1568) and len(data) < 2_000_000 and b"secret" not in data


def test_what_is_transparent_is_white_and_sixteen_bits_keep_their_contrast(server):
    deep = Image.new("I;16", (2, 1), 1000)
    deep.putpixel((1, 0), 60_000)
    assert (
        llm([Image.new("RGBA", (9, 9), (0, 0, 0, 0)), Image.new("CMYK", (9, 9), (0, 255, 255, 0))])
        == "white red"
    )
    llm(deep)
    sent = opened(server.subs[1].images[0]).convert("L")
    assert (sent.getpixel((0, 0)), sent.getpixel((1, 0))) == (0, 255)


def test_what_is_lost_gets_a_notice(server, capsys):
    plain("red").save("moving.gif", save_all=True, append_images=[plain("blue")])
    assert llm_map("Colour?", [Path("moving.gif"), plain("blue", (300, 6000))]) == ["red", "blue"]
    said = capsys.readouterr().err
    assert "1 image had several frames" in said and "may be illegible" in said


def test_a_damaged_or_absurd_image_fails_alone_and_is_not_sent(server):
    Path("page.png").write_text("<html>Not found</html>")
    Image.effect_noise((200, 200), 50).save("whole.png")
    Path("cut.png").write_bytes(Path("whole.png").read_bytes()[:2000])
    Image.new("1", (12_000, 12_000)).save("huge.png")
    found = llm_map("Colour?", [Path("page.png"), Path("cut.png"), Path("huge.png"), plain("red")])
    assert [each.kind for each in found.failures] == ["unreadable"] * 3 and found[3] == "red"
    for failure, words in zip(found.failures, ["no PNG", "truncated", "the limit is"], strict=True):
        assert words in failure.message
    with pytest.raises(CallError, match=r"page\.png"):
        llm(["Read.", Path("page.png")])
    with pytest.raises(CallError, match="101 images"):
        llm([plain("red")] * 101)
    assert len(server.subs) == 1


def test_a_pdf_is_its_text_with_an_image_for_each_scan(server):
    pytest.importorskip("pypdfium2")
    plain("red", (400, 600)).save("scan.pdf", save_all=True, append_images=[plain("blue", (400, 600))])
    assert llm(["Read.", Path("scan.pdf")]) == "red blue"
    assert "page 2 of 2" in server.subs[0].prompt and max(opened(server.subs[0].images[0]).size) == 1568


def test_a_model_that_is_known_to_take_no_images_is_refused_before_any_call(provider):
    server = provider("openai", other_models=["gpt-3.5-turbo"])
    with pytest.raises(ConfigError, match="takes no images"):
        llm_map("Colour?", ["text", plain("red")], model="openai/gpt-3.5-turbo")
    assert not server.requests


@pytest.mark.parametrize(
    "profile", ["openai", "azure", "openrouter", "anthropic", "gemini", "ollama", "vllm"]
)
def test_an_image_arrives_on_each_route(provider, profile):
    provider(profile).sub = looks
    assert llm(["Colour?", plain("red"), plain("blue")]) == "red blue"


def test_images_count_in_estimates_and_budgets(server):
    rlm.configure(price=(1, 1), sub_max_tokens=10)
    assert 1333 < llm_map.estimate("Colour?", [plain("red", (1000, 1000))]).input_tokens < 1400
    rlm.configure(max_total_tokens=1300)
    with pytest.raises(BudgetError, match="max_total_tokens"):
        llm(plain("red", (1000, 1000)))
    assert not server.requests and llm("Text fits.") == "nothing"


def test_the_cache_knows_an_image_by_what_it_shows_and_not_by_its_name(server):
    rlm.configure(cache=True)
    first = llm_map("Colour?", [saved("red", "a.png"), plain("green")])
    shutil.copy("a.png", "b.png")
    again = llm_map("Colour?", [Path("b.png"), plain("green"), saved("blue", "a.png")])
    assert again == [*first, "blue"] and len(server.subs) == 3


def test_a_mark_in_a_text_stays_text_and_its_answer_never_stands_for_the_image(server):
    mark = llm_map("Other question", [plain("red")]).table().record[0]
    rlm.configure(cache=True)
    assert llm_map("Colour?", [mark]) == ["nothing"]
    assert llm_map("Colour?", [plain("red")]) == ["red"]


def test_a_folders_images_are_stored_once_and_a_loaded_batch_retries_with_them(server):
    for name, file in [("red", "a.png"), ("red", "b.png"), ("blue", "c.jpg")]:
        saved(name, f"photos/{file}")
    server.sub = lambda seen: Status(400) if looks(seen) == "blue" else looks(seen)
    server.script(repl("found = llm_map('Colour?', context.values())\nRETURN(len(found.failures))"))
    run = rlm.run("Go.", Path("photos"))
    assert run.value == 1 and len(list((run.path / "images").iterdir())) == 2
    assert run._repr_html_().count("data:image/jpeg") >= 3
    run.save("bare.ipynb", data=False)
    assert not rlm.load("bare.ipynb").trace.images.ids
    server.sub = looks
    assert rlm.load(run.id).batches[0].retry() == ["red", "red", "blue"]


@pytest.mark.parametrize("kind", ["pil", "path", "list", "dict"])
@pytest.mark.quick_cases(1)
def test_a_saved_notebook_replays_elsewhere_with_its_images(server, kind, tmp_path):
    file = saved("red", "receipt.jpg")
    context = {"pil": plain("red"), "path": file, "list": ["See", file], "dict": {"a": plain("red"), "n": 1}}[
        kind
    ]
    server.script(repl("RETURN(llm({'prompt': 'Colour?', 'input': context}))"))
    rlm.run("Go.", context).save("run.ipynb")
    shutil.rmtree(".rlm")
    file.unlink()
    again = command("rlm-kernel", "replay", "run.ipynb")
    assert (again.stdout, again.returncode, len(server.subs)) == ("red\n", 0, 1), again.stderr


def test_a_notebook_says_which_images_it_has_no_room_for(server, monkeypatch):
    server.script(repl("RETURN(llm(context))"))
    run = rlm.run("Go.", plain("red"))
    monkeypatch.setattr("rlm_kernel.inputs.images.contexts.LIMIT", 10)
    with pytest.warns(UserWarning, match="2 of 2 are left out"):
        run.save("run.ipynb")
    monkeypatch.setattr("rlm_kernel.inputs.images.store.spool", lambda: Path("another process's"))
    with pytest.raises(TraceError, match="context is not in the trace"):
        rlm.load("run.ipynb").replay()


@pytest.mark.parametrize("sandbox", [False, True])
@pytest.mark.quick_cases(1)
def test_images_cross_to_children_and_the_sandbox(server, sandbox):
    if sandbox and not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    parent = "RETURN([llm(context[0]), *rlm_batch([('Child', each) for each in context]), rlm('Plain', context[1], max_depth=1)])"  # noqa: E501
    server.plays({"Parent": [repl(parent)], "Child": [repl("RETURN(llm_map('Colour?', [context])[0])")]})
    run = rlm.run("Parent", [plain("red"), saved("blue", "a.png")], sandbox=sandbox)
    assert run.value == ["red", "red", "blue", "blue"], run.error
    assert run.replay().value == run.value and len(server.subs) == 4


PLOT = "import matplotlib.pyplot as plt\nplt.figure(facecolor=paint); plt.plot([1, 2]); plt.show()"


def test_a_root_that_takes_images_sees_its_plots_and_the_cache_tells_them_apart(provider):
    pytest.importorskip("matplotlib")
    server = provider("anthropic")
    server.turn = lambda seen: Say(repl(f"RETURN({looks(seen)!r})" if seen.iteration > 1 else PLOT))
    answers = [rlm("Go.", namespace={"paint": each}, cache=True) for each in ("red", "red", "blue")]
    assert answers == ["red", "red", "blue"] and len(server.turns) == 3


def test_a_model_that_may_take_no_images_is_sent_no_plots(server):
    pytest.importorskip("matplotlib")
    server.script(repl(PLOT), repl("RETURN(1)"))
    rlm("Go.", namespace={"paint": "red"})
    assert all(isinstance(each["content"], str) for each in server.turns[1].body["messages"])


def test_a_follow_up_knows_another_image_of_the_same_size(server):
    server.turn = repl("RETURN(llm(context))")
    first = rlm.run("Go.", plain("red"))
    assert first.ask("And this?", context=plain("blue")).value == "blue"
    assert "unchanged" not in server.turns[-1].prompt


def test_a_root_is_told_when_a_path_names_no_file(server):
    server.script(repl("from pathlib import Path\nllm(['Read.', Path('terms.docx')])"), repl("RETURN(1)"))
    assert rlm("Go.") == 1 and "terms.docx names no file" in server.turns[1].prompt and not server.subs


def test_the_pages_of_a_tiff_are_not_all_sent_as_its_last(server):
    plain("red").save("pages.tiff", save_all=True, append_images=[plain("blue")])
    with Image.open("pages.tiff") as tiff:
        for pages in (ImageSequence.Iterator(tiff), [*ImageSequence.Iterator(tiff)]):
            with pytest.raises(ConfigError, match="same image object"):
                llm_map("Colour?", pages)
        assert llm_map("Colour?", [page.copy() for page in ImageSequence.Iterator(tiff)]) == ["red", "blue"]
    assert llm_map("Colour?", [plain("red")] * 2) == ["red", "red"]


def test_a_scripted_function_still_gets_a_str():
    assert llm(["Look.", plain("red")], model=Scripted(str)).startswith("Look.\n\n<image 40x30 ")
