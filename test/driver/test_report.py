"""`inspect --html`."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline._artifact.manifest import (
    Buffer,
    Dispatch,
    EntryPoint,
    KernelInfo,
    Manifest,
    Rewrite,
    Span,
    TensorInfo,
    Value,
)
from pipeline._runtime.dispatch_times import Ceilings, DispatchTime
from pipeline._tools.report.graph import _assign_lanes
from pipeline._tools.report.page import Times, render_page
from pipeline.runtime import devices
from support.browser import NAME, Page, in_browser
from support.command import command
from support.handmade import program
from support.handmade_controls import branching, repeating, triangle
from support.programs import DEMO


def residual_chain(length, name):
    """Each dispatch reads the two values before it. Values are integer and float by turns."""
    spans = [Span(0, step % 3 * 256, 256) for step in range(length + 1)]
    values = [
        Value((64,), "float32" if step % 2 else "int32", span, max(step - 1, 0), step + 1)
        for step, span in enumerate(spans)
    ]
    dispatches = [
        Dispatch(
            name,
            0,
            (1, 1, 1),
            (),
            description=name,
            source=name,
            reads=(max(step - 1, 0), step),
            writes=(step + 1,),
        )
        for step in range(length)
    ]
    ends = [(TensorInfo(name, (64,), values[step].dtype, spans[step]),) for step in (0, -1)]
    entry = EntryPoint(name, *ends, tuple(dispatches), values=tuple(values))
    rewrites = (Rewrite(name, name, True, name, name),)
    return Manifest(
        name, (), 0, (Buffer("arena", 768),), (KernelInfo(name, 64),), (entry,), rewrites=rewrites
    )


def test_the_page_of_a_model(driver):
    command("compile", DEMO).succeeded()
    command("inspect", "demo.vkm", "--html").succeeded()
    page = Page(Path("demo.html").read_text())
    assert set(page.all("path", "class")) == set(page.all("rect", "class")) == {"float", "integer"}
    assert {"fold-qdq", "fired", "dispatch_0"} <= set(page.text)
    assert any(devices()[0].name in text for text in page.text)
    ids = {"#" + attributes["id"] for _, attributes in page.elements if "id" in attributes}
    assert set(page.all("a", "href")) <= ids


def test_without_a_device_the_page_has_no_times(no_driver):
    outcome = command("inspect", DEMO, "--html", "-o", "page.html")
    assert outcome.status == 0 and "no kernel times" in outcome.stderr
    assert "Not measured." in Page(Path("page.html").read_text()).text


def test_controls_are_listed_with_their_bounds():
    entries = (repeating(outer=3, scale=2), triangle(), branching())
    program(*(replace(entry, name=f"entry_{n}") for n, entry in enumerate(entries))).save("model.vkm")
    rows = [
        re.sub(r"(?<=\S)  +", "|", line) for line in command("inspect", "model.vkm").succeeded().splitlines()
    ]
    assert [row for row in rows if re.match(" +(repeat|while|measure|if)", row)] == [
        "  repeat|3 times",
        "    repeat|(steps - 1) * 2 times, at most 508",
        "  while|at most 100 steps",
        "    measure|s7, at most 100",
        "    repeat|s7 times, at most 100",
        "  measure|s0, at most 1",
        "  if|s0",
        "  if|1 - s0",
    ]
    assert "      add_2|add|4x1x1" in rows
    summary = json.loads(command("inspect", "model.vkm", "--json").succeeded())
    assert summary["entry_points"][1]["controls"][1] == {
        "kind": "measure",
        "before": 2,
        "size": "s7",
        "most": 100,
    }


def test_times_say_how_often_each_dispatch_ran(driver, monkeypatch):
    monkeypatch.setattr("pipeline._runtime.measure.measure_ceilings", lambda *_: Ceilings(1, 1))
    monkeypatch.setattr("pipeline._runtime.measure.repeats", lambda *_: range(1))
    program(repeating(outer=2)).save("model.vkm")
    np.savez("in.npz", x=np.zeros(4, np.int32), steps=np.zeros(6, np.int8))
    printed = command("bench", "model.vkm", "--inputs", "in.npz", "--profile", "--seconds", "0").succeeded()
    assert re.findall(r"add_\d +add +(\d+)", printed) == ["1", "10", "10", "2", "2"]
    command("inspect", "model.vkm", "--html").succeeded()
    page = Page(Path("model.html").read_text())
    assert "(steps - 1) * 1 times, at most 254" in page.text and "508 runs" in page.all("span", "title")


def test_edges_that_overlap_take_different_lanes():
    assert _assign_lanes({0: [0, 5], 1: [1, 2], 2: [2, 4], 3: [5, 7]}) == {1: 0, 2: 1, 3: 1, 0: 2}


def test_in_a_browser_names_stay_text_and_500_dispatches_stay_narrow(tmp_path):
    manifest = residual_chain(500, NAME)
    ran = list(map(DispatchTime, manifest.entry_points[0].dispatches, [1e-3] * 500, range(500)))
    page = in_browser(render_page(NAME, manifest, Times(NAME, {NAME: ran})), tmp_path)
    assert not {"script", "img", "link"} & {tag for tag, _ in page.elements}
    assert page.text.count(NAME) > 4 * 500 and set(page.all("span", "title")) >= {NAME}
    assert len(page.all("path", "d")) == 501
    assert float(page.all("svg", "width")[0]) < 100
