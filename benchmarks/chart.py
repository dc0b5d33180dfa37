"""Draw tailrace's speed over each model's fastest peer, and print the tables of docs/performance.md.

Usage: chart.py OUT.svg TITLE=RESULTS.json ...
Each file is from compare.py --json.
"""

import json
import math
import sys
from html import escape
from pathlib import Path
from statistics import geometric_mean

from measuring import print_table

PEERS = {"tensorflow": "TensorFlow", "xla": "XLA", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
ROW, PARITY, OCTAVE, WIDTH = 18, 250, 90, 800


def fastest_peer(figures):
    return min((peer for peer in PEERS if peer in figures), key=lambda peer: figures[peer]["ms"])


def speed(figures, peer=None):
    return figures[peer or fastest_peer(figures)]["ms"] / figures["tailrace"]["ms"]


def print_results(results):
    names = ["Model", "tailrace", *PEERS.values(), "Speed over TensorFlow", "Over the fastest peer"]
    rows = []
    for model, figures in results.items():
        times = [figures[r]["ms"] if r in figures else None for r in ("tailrace", *PEERS)]
        rows.append([model, *times, f"{speed(figures, 'tensorflow'):.1f}x", f"{speed(figures):.2f}x"])
    means = [geometric_mean(speed(f, peer) for f in results.values()) for peer in ("tensorflow", None)]
    rows.append(["Geometric mean", *[""] * (len(PEERS) + 1), f"{means[0]:.1f}x", f"{means[1]:.2f}x"])
    print_table(names, rows)


def chart(groups):
    def text(x, y, words, anchor="start", style=""):
        return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" {style}>{escape(words)}</text>'

    marks, y = [], 2 * ROW
    for title, results in groups.items():
        y += 3 * ROW // 2
        marks.append(text(10, y, title, style='font-weight="bold"'))
        for model, figures in sorted(results.items(), key=lambda item: -speed(item[1])):
            y, length = y + ROW, OCTAVE * math.log2(speed(figures))
            left, width = PARITY + min(length, 0), max(abs(length), 1)
            bar = f'x="{left:.0f}" y="{y - 11}" width="{width:.0f}" height="13"'
            label = f"{speed(figures):.2f}x {PEERS[fastest_peer(figures)]}"
            marks.append(f'<rect {bar} fill="{"#2b6cb0" if length >= 0 else "#c05621"}"/>')
            marks += [text(20, y, model), text(PARITY + max(length, 0) + 6, y, label)]
    grid = [text(10, ROW, "Speed over the fastest peer, on a logarithmic scale", style='font-weight="bold"')]
    for power in range(-1, 6):
        x, colour = PARITY + OCTAVE * power, "#ddd" if power else "#444"
        grid.append(f'<path d="M{x} {2 * ROW + 12}V{y + 8}" stroke="{colour}"/>')
        grid.append(text(x, 2 * ROW + 6, f"{2**power:g}x", "middle"))
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + ROW}" font-family="sans-serif"'
    paper = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg {frame} font-size="12">', paper, *grid, *marks, "</svg>\n"])


def main():
    out, *sources = sys.argv[1:]
    pairs = (source.split("=", 1) for source in sources)
    groups = {title: json.loads(Path(path).read_text()) for title, path in pairs}
    Path(out).write_text(chart(groups))
    for title, results in groups.items():
        print(f"{title}\n")
        print_results(results)


if __name__ == "__main__":
    main()
