"""`graph` on a real GPU: what the agent takes the driver and CUPTI to do. Start it with tests/gpu/run."""

import html
import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

import test_record
from test_record import EDGES, GPUSCOPE, TIMEOUT_S, ZOO, needs

GRAPHS, NESTED = (str(Path(os.environ["WORKLOADS"]) / name) for name in ["graphs", "nested"])
CRITICAL = 'color="#c81e1e"'
DIAMOND = ["left > join!", "right > join", "split > left!", "split > right"]

needs_programs = unittest.skipUnless(Path(GRAPHS).exists(), "WORKLOADS lacks those of tests/gpu/programs")


def lines(markup):
    return [html.unescape(re.sub("</?b>", "", line)) for line in re.split("<br[^>]*>", markup)]


class Drawing:
    """The lines of each box; the arrows as `a > b`, with `!` if critical and `~` if dashed; the captions."""

    def __init__(self, recording, kind):
        command = [GPUSCOPE, "graph", recording, "--kind", kind, "-o", "-"]
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=TIMEOUT_S)
        nodes = {name: lines(label) for name, label in re.findall(r"(\w+) \[label=<(.*)>, tool", done.stdout)}
        self.boxes = list(nodes.values())
        self.arrows = sorted(
            f"{nodes[start][0]} > {nodes[end][0]}" + "!" * (CRITICAL in style) + "~" * ("dashed" in style)
            for start, end, style in re.findall(r"(\w+) -> (\w+) (.*)", done.stdout)
        )
        self.captions = " ".join(lines(" ".join(re.findall(r"(?m)^  label=<(.*)>;", done.stdout))))
        self.stderr = done.stderr

    def means_us(self, name):
        """To the nearest 50 us."""
        found = (re.search(r"\|([\d.]+) us", "|".join(box)) for box in self.boxes if box[0] == name)
        return [mean and 50 * round(float(mean[1]) / 50) for mean in found]


class Case(test_record.Case):
    def draw(self, *command, flags=(), kind="cuda"):
        self.record(*command, flags=flags)
        return Drawing(self.recording, kind)


class Captured(Case):
    def test_zoo(self):
        drawing = self.draw(ZOO)
        self.assertEqual((drawing.arrows, drawing.stderr), (DIAMOND, ""))
        means_us = [drawing.means_us(name) for name in ["split", "left", "right", "join"]]
        self.assertEqual(means_us, [[50], [400], [100], [50]])
        self.assertIn("4 nodes 3 replays", drawing.captions)
        self.assertIn("Captured in the range: diamond", drawing.captions)
        self.assertEqual(Drawing(self.recording, "launches").arrows, ["parent > child"])
        self.assert_problems()

    def test_traced_whole(self):
        drawing = self.draw(ZOO, flags=["--graphs", "whole"])
        self.assertEqual(drawing.arrows, [arrow.rstrip("!") for arrow in DIAMOND])
        self.assertIn("4 nodes 3 replays", drawing.captions)

    def test_the_agents_queries_are_not_listed(self):
        self.assertEqual(self.draw(ZOO, flags=["--api", "all"]).arrows, DIAMOND)
        self.assertEqual([name for name in self.table("api", "name") if name.startswith("cuGraph")], [])

    def test_conditional(self):
        drawing = self.draw(EDGES, "conditional")
        self.assertIn("Incomplete", drawing.stderr)
        self.assertIn("conditional node", [box[0] for box in drawing.boxes])
        self.assertEqual(drawing.means_us("loop_body"), [200])

    @needs("torch")
    def test_torch(self):
        script = """if True:
            import torch
            layer, values = torch.nn.Linear(64, 64).cuda(), torch.ones(8, 64, device="cuda")
            layer(values).relu()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph), torch.cuda.nvtx.range("forward"):
                layer(values).relu()
            for _ in range(4):
                graph.replay()
            torch.cuda.synchronize()"""
        drawing = self.draw(sys.executable, "-c", script)
        self.assertEqual((len(drawing.arrows), drawing.stderr), (len(drawing.boxes) - 1, ""))
        self.assertIn("4 replays", drawing.captions)
        self.assertIn("Captured in the range: forward", drawing.captions)
        self.assertNotIn("could not be searched", Drawing(self.recording, "launches").stderr)


@needs_programs
class Programs(Case):
    def test_built_by_hand_before_the_window(self):
        drawing = self.draw(GRAPHS, "built", flags=["--range", "replay"])
        expected = ["first > second", "first > third!", "second > host node", "third > host node!"]
        self.assertEqual((drawing.arrows, drawing.stderr), (expected, ""))
        self.assertEqual(
            [drawing.means_us(name) for name in ["first", "second", "third"]], [[100], [200], [400]]
        )
        self.assertEqual({box[0] for box in drawing.boxes if "in branches" in box}, {"second", "third"})
        self.assertIn("Captured in the range: build", drawing.captions)

    def test_updated(self):
        drawing = self.draw(GRAPHS, "updated")
        self.assertEqual((drawing.arrows, drawing.stderr), (["first > second!"], ""))
        self.assertEqual((drawing.boxes[1][1], drawing.means_us("second")), ("updated to third", [400]))
        self.assertIn("Updated 1 time", drawing.captions)

    def test_child_graphs(self):
        drawing = self.draw(GRAPHS, "child")
        self.assertEqual((len(drawing.arrows), drawing.stderr), (8, ""))
        self.assertTrue(all(arrow.endswith("!") for arrow in drawing.arrows))
        self.assertEqual((drawing.means_us("second"), drawing.means_us("third")), ([200, 300], [400]))

    def test_child_graphs_side_by_side(self):
        drawing = self.draw(GRAPHS, "siblings")
        self.assertEqual((drawing.means_us("second"), drawing.stderr), ([500, 600, 100, 400, 200, 300], ""))

    def test_programmatic_edge(self):
        self.assertEqual(self.draw(GRAPHS, "programmatic").arrows, ["first > second!~"])

    def test_a_capture_that_is_under_way_is_left_alone(self):
        alone = subprocess.run([GRAPHS, "beside_capture"], capture_output=True, text=True, check=True)
        self.record(GRAPHS, "beside_capture")
        self.assertEqual(self.stdout, alone.stdout)

    def test_large(self):
        drawing = self.draw(GRAPHS, "large")
        self.assertIn("100,000 nodes 2 replays", drawing.captions)
        self.assertEqual((len(drawing.boxes), len(drawing.arrows), drawing.stderr), (3, 2, ""))
        self.assert_problems()

    def test_nested_launches(self):
        children = {
            "indirect": ["a kernel through a pointer"],
            "middle": ["hidden", "leaf", "sized<3>"],
            "recurse": ["recurse"],
            "top": ["middle", "other_leaf"],
        }
        expected = [f"{parent} > {child}" for parent in children for child in children[parent]]
        self.assertEqual(self.draw(NESTED, kind="launches").arrows, expected)
