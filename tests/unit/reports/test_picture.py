import cProfile
import json
import pstats
import random
import re
from html.parser import HTMLParser
from itertools import combinations

import pytest

from pinwheel.dockerfile.evaluate import Invocation
from pinwheel.dockerfile.stage import Ref
from pinwheel.graph.causes import impact
from pinwheel.graph.keys import plan_facts
from pinwheel.graph.nodes import Pin, Variant, instantiate
from pinwheel.reports.picture import html, mermaid
from pinwheel.reports.picture.details import MOST_FILES
from pinwheel.reports.picture.layout import arrange
from support.planning import load, plan_of

MATRIX = """
    FROM scratch AS lib-src
    FROM debian AS tools
    RUN apt-get install gcc
    FROM tools AS lib
    ARG ARCH
    ARG OPT
    RUN --network=none --mount=from=lib-src,target=/src make
    FROM tools AS image
    COPY --from=lib /out /
"""

HOSTILE = [
    "</script><script>alert(1)</script>",
    "<!--<script>",
    '"]-->x["<img/src=x/onerror=alert(1)>',
    "%%{init:{}}%%`**a**`$$b$$fa:fa-car#35;&amp;",
    "{{data}}\\1\u00e9\U0001f600\\n\ufb02\xb0lt\xb6\xdf",
]


def pin(name="lib", commit="a" * 40, location="https://example.com/lib.git"):
    return Pin(name, "lib/pin.toml", "git", location, "main", commit, "lib-src")


def matrix(source=None, fast=()):
    source = source or pin()
    variants = []
    for arch in ("x", "y"):
        args = {"ARCH": arch, "OPT": "3" if arch in fast else "0"}
        invocation = Invocation(args, {"lib-src": Ref("pin", source.name)})
        variants.append(Variant(("image",), invocation, {"arch": arch}, (source,)))
    return instantiate(load(MATRIX), variants, {"ARCH": {"arch"}, "OPT": {"arch"}})


def facts(plan, files=lambda read: {}):
    return plan_facts(plan.nodes.values(), files)


def changes(old, new):
    return impact(facts(old), facts(new))


class Page(HTMLParser):
    def __init__(self, plan, changed=None, known=None):
        super().__init__()
        self.tags, self.contents = [], []
        self.text = html(plan, known or facts(plan), changed or {})
        self.feed(self.text)
        self.data = json.loads(next(text for text in self.contents if text.startswith("{")))
        self.instances = {instance["name"]: instance for instance in self.data["instances"]}

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.contents.append(data)

    def texts(self, numbers):
        return [self.data["texts"][number] for number in numbers]

    def steps(self, name):
        return {line: self.data["texts"][number] for line, number in self.instances[name]["steps"]}

    def shown(self, view):
        boxes = [self.data["boxes"][index] for index, *_ in self.data["views"][view]["boxes"]]
        return [(box["kind"], box["name"]) for box in boxes]


def test_mermaid_has_one_box_a_stage_and_marks_what_a_bump_rebuilds():
    bumped = matrix(pin(commit="b" * 40))
    lines = [line.strip() for line in mermaid(bumped, changes(matrix(), bumped)).splitlines()]
    assert [line for line in lines if not line.startswith("classDef rebuilt ")] == [
        "flowchart LR",
        'n0(["pin lib<br>changed"])',
        'n1["tools<br>FROM debian"]',
        'n2["lib<br>2 of 2 rebuilt"]',
        'n3[["image<br>2 of 2 rebuilt"]]',
        "n1 --> n2",
        "n0 -.-> n2",
        "n1 --> n3",
        "n2 -.-> n3",
        "class n0,n2,n3 rebuilt",
    ]


def test_a_change_to_one_cell_marks_only_its_instances():
    new = matrix(fast=["y"])
    changed = changes(matrix(), new)
    assert '"lib<br>1 of 2 rebuilt"' in mermaid(new, changed)
    page = Page(new, changed)
    assert [name for name, own in page.instances.items() if own["change"]] == ["lib/y", "image/y"]
    change = page.instances["image/y"]["change"]
    assert page.texts(change["causes"]) == ["ARG OPT changed from 0 to 3"]
    assert page.texts(change["chain"]) == ["lib/y", "image/y"]


def test_without_changes_nothing_is_marked():
    text = mermaid(matrix(), {})
    assert "rebuilt" not in text
    assert '"lib<br>2 instances"' in text
    assert list(Page(matrix()).data["views"]) == ["all"]


def test_the_rebuilt_view_has_what_rebuilds_and_its_direct_needs():
    text = "FROM debian AS a\nFROM a AS b\nFROM b AS c\nARG X\nFROM a AS d\n"
    new = plan_of(text, {"X": "1"})
    page = Page(new, changes(plan_of(text), new))
    assert page.shown("rebuilt") == [("stage", "b"), ("stage", "c")]
    assert len(page.shown("all")) == 4


def test_an_instance_lists_its_inputs():
    plan = matrix()
    page = Page(plan)
    lib = page.instances["lib/y"]
    dependencies = [
        (page.data["instances"][index]["name"], is_from) for index, is_from in lib["needs"]
    ]
    assert dependencies == [("tools", True), ("lib", False)]
    assert lib["labels"] == [["arch", "y"]]
    assert lib["args"] == [["ARCH", "y"], ["OPT", "0"]]
    assert lib["key"] == facts(plan)[Ref("stage", "lib/y")].key
    assert page.steps("lib/y")[4] == "FROM tools"
    assert "from=lib-src" in page.steps("lib/y")[7]
    assert (lib["open"], page.instances["tools"]["open"]) == (False, True)
    assert page.instances["tools"]["images"] == ["debian"]
    assert ["commit", "a" * 40] in page.instances["lib"]["settings"]


def test_a_long_list_of_files_is_cut_and_counted():
    plan = plan_of("FROM scratch AS a\nCOPY . /\n")
    paths = [f"file-{number:03}" for number in range(MOST_FILES + 5)]
    page = Page(plan, known=facts(plan, lambda read: dict.fromkeys(reversed(paths), "file")))
    assert page.texts(page.instances["a"]["files"]) == paths[:MOST_FILES]
    assert page.instances["a"]["fileCount"] == len(paths)


def test_an_unlocked_pin_says_so():
    plan = matrix(pin(commit=""))
    assert '"pin lib<br>unlocked"' in mermaid(plan, {})
    assert Page(plan).data["boxes"][0]["tags"] == "pin unlocked"


def test_the_page_can_load_nothing():
    page = Page(matrix())
    attributes = [attributes for _, attributes in page.tags]
    assert not [own for own in attributes if own.keys() & {"src", "href"}]
    [policy] = [own["content"] for own in attributes if "http-equiv" in own]
    assert policy.startswith("default-src 'none';")


@pytest.mark.parametrize("text", HOSTILE)
def test_text_stays_text_in_the_page(text):
    page = Page(plan_of(f"FROM debian AS a\nRUN echo {text}\n"))
    assert page.steps("a")[2] == f"RUN echo {text}"
    assert page.tags == Page(matrix()).tags
    assert page.text.isascii()
    # A browser, unlike this parser, also acts on a comment inside a script.
    assert page.text.count("<") == Page(matrix()).text.count("<")


@pytest.mark.parametrize("text", HOSTILE)
def test_text_stays_text_in_mermaid(text):
    box = mermaid(matrix(pin(name=text.replace("/", "|"))), {}).splitlines()[1]
    label = re.fullmatch(r' +n0\(\["pin ((?:[A-Za-z0-9-]|#[0-9]+;)+)"\]\)', box)[1]
    decoded = re.sub("#([0-9]+);", lambda code: chr(int(code[1])), label)
    assert decoded.replace("\u200b", "") == text.replace("/", "|")
    assert not [
        mark for mark in ("$$", "\\n", "fa:fa-", "\ufb02\xb0", "\xb6\xdf") if mark in decoded
    ]


def test_hidden_characters_are_spelt_out():
    page = Page(plan_of("FROM debian AS a\nRUN echo \x1b[2J\u202e".encode() + b"\xff\n"))
    assert page.steps("a")[2] == r"RUN echo \x1b[2J\u202e\udcff"


def test_the_password_of_a_url_is_left_out():
    url = "https://me:hunter2@example.com/lib.git"
    cloning = plan_of("FROM debian\nARG URL\nRUN git clone $URL\n", {"URL": url})
    of_pin, of_arg = Page(matrix(pin(location=url))).text, Page(cloning).text
    assert "https://example.com/lib.git" in of_pin and "ARG URL=(withheld)" in of_arg
    assert "hunter2" not in of_pin + of_arg


def test_a_stage_that_only_a_later_cell_needs_stands_left_of_its_user():
    dockerfile = load("ARG ON\nFROM debian AS a\nFROM a AS b\nFROM ${ON} AS image\n")
    variants = [Variant(("image",), Invocation({"ON": on}), {"ON": on}) for on in "ab"]
    page = Page(instantiate(dockerfile, variants, {"ON": {"ON"}}))
    boxes = page.data["views"]["all"]["boxes"]
    left = {page.data["boxes"][index]["name"]: x for index, x, *_ in boxes}
    assert left["a"] < left["b"] < left["image"]


@pytest.mark.parametrize("seed", range(25))
def test_boxes_never_overlap_and_edges_run_rightwards_between_them(seed):
    chance = random.Random(seed)
    dependencies = [chance.sample(range(box), min(box, chance.randrange(4))) for box in range(40)]
    layout = arrange(
        [(chance.randint(50, 200), chance.randint(26, 56)) for _ in dependencies], dependencies
    )
    boxes = [(x, y, x + width, y + height) for x, y, width, height in layout.rectangles]

    def overlap(a, b):
        return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]

    assert not [pair for pair in combinations(boxes, 2) if overlap(*pair)]
    assert set(layout.routes) == {
        (dependency, user) for user, own in enumerate(dependencies) for dependency in own
    }
    for (dependency, user), route in layout.routes.items():
        assert boxes[dependency][2] < boxes[user][0]
        for left, right, level in route:
            assert not [box for box in boxes if overlap(box, (left, level, right, level))]


def test_edges_that_need_not_cross_do_not():
    layout = arrange([(50, 26)] * 7, [[], [0], [0], [0], [2], [3], [1]])
    top = [y for _, y, _, _ in layout.rectangles]
    user = {2: 4, 3: 5, 1: 6}
    assert sorted(user, key=lambda box: top[box]) == sorted(user, key=lambda box: top[user[box]])


@pytest.mark.parametrize("step", ["", "COPY --from=s0 / /\n"], ids=["chain", "long edges"])
def test_5000_chained_stages_take_linear_work(step):
    def calls(length):
        text = "FROM debian AS s0\nARG X\n"
        text += "".join(f"FROM s{n - 1} AS s{n}\n{step}" for n in range(1, length))
        plan = plan_of(text, {"X": "1"})
        known = facts(plan)
        changed = impact(facts(plan_of(text)), known)
        # Counted calls, unlike seconds, are the same on a busy machine.
        with cProfile.Profile() as profile:
            page, chart = html(plan, known, changed), mermaid(plan, changed)
        assert chart.count("<br>rebuilt") == page.count('"change":{') == length
        return pstats.Stats(profile).total_calls

    assert calls(5000) < 12 * calls(500)
