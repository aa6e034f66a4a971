"""The figures as Markdown tables, each target met or missed."""

import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

from benchmarks.racing.chart import chart
from benchmarks.racing.workload import COLLECTIONS, Json

_PLACE = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
_CONTENDERS = {
    "gitsync": "gitsync",
    "argocd": "Argo CD",
    "argocd-tuned": "Argo CD, tuned",
    "kubectl": "kubectl",
    "floor": "Floor",
}
# A label, the ending of the part's name, and the figure.
_COLD = ("Empty cluster to all applied", "", "cold_s")
_EXISTING = ("The same into existing Namespaces", "-existing", "cold_s")
_COMMIT = ("Webhook to object changed", "", "commit_s")
_REPAIR = ("Manual edit to repaired", "", "repair_s")
_MEMORY = ("Memory at the end", "", "mib")
_CPU = ("CPU over the whole race", "", "cpu_s")
_KUSTOMIZE_COMMIT = ("The same, for kustomize overlays", "-kustomize", "commit_s")
_HELM_COMMIT = ("The same, for Helm charts", "-helm", "commit_s")
_KUSTOMIZE_COLD = ("The same, for kustomize overlays", "-kustomize", "cold_s")
_HELM_COLD = ("The same, for Helm charts", "-helm", "cold_s")
_CHARTED = (_COLD, _REPAIR, _COMMIT, _HELM_COMMIT, _MEMORY, _CPU)
_SHAPES = {
    "gitsync": "Plain files",
    "gitsync-kustomize": "Kustomize overlays",
    "gitsync-helm": "Helm charts",
    "gitsync-distant": "Plain files on Gitea, 30 ms from the API server",
}
_OF_SHAPES = {
    "commit_s": "gitsync",
    "floor_commit_s": "The floor",
    "floor_fetch_s": "Its fetch",
    "floor_render_s": "Its renderer",
    "floor_requests_s": "Its requests",
    "commit_requests": "gitsync's requests",
}
_PARTIES = {
    "agent": "gitsync",
    "programs": "kustomize and git",
    "cluster": "API server and etcd",
    "forge": "Gitea",
}
_MEASURES = (
    *(_COLD, _KUSTOMIZE_COLD, _HELM_COLD, _EXISTING),
    *(_COMMIT, _KUSTOMIZE_COMMIT, _HELM_COMMIT, _REPAIR, _MEMORY, _CPU),
    ("Memory at its peak", "", "peak_mib"),
    ("Requests, empty cluster", "", "cold_requests"),
    ("Requests for a commit", "", "commit_requests"),
    ("Requests at rest", "", "rest_requests"),
    ("CPU at rest", "", "rest_cpu_s"),
)
_CASES = {
    "gitsync": "The small case",
    "large-stacks": "More stacks",
    "many-stacks": "Many small stacks",
    "history": "10,000 commits",
    "unmanaged": "Ten times as many unmanaged objects",
    "one-replica": "One replica on PostgreSQL",
    "three-replicas": "Three replicas",
}
_OF_CASES = {
    "objects": "Objects",
    "stacks": "Stacks",
    "cold_s": "Cold",
    "floor_cold_s": "The floor",
    "commit_s": "Commit",
    "repair_s": "Repair",
    "bulk_commit_s": "Commit in a bulk sync",
    "bulk_repair_s": "Repair in a bulk sync",
    "commit_cpu_s": "CPU a commit",
    "peak_mib": "Peak memory",
}
_HANGING = {
    "hanging-registry": "Chart registry",
    "hanging-webhook": "Admission webhook",
    "hanging-forge": "Forge",
    "hanging-git-remote": "Git remote",
    "hanging-target": "Target",
}
_FLEETS = {"fleet-one-replica": "One replica", "fleet-three-replicas": "Three replicas"}
_OF_REPLICAS = {
    "watches_each": "Watches",
    "renders_each": "Renders",
    "each_cpu_s": "CPU",
    "each_mib": "Memory",
}
_BESIDE = {"commit": "A commit that updates", "create": "One that creates", "repair": "A repair"}
_FLEET = 50_000
_EXTENDED = {"peak_mib": "Memory", "cold_cpu_s": "CPU, first sync", "commit_cpu_s": "CPU a commit"}

Row = list[str]


class Figures:
    """What was not measured is NaN, and so is whatever is worked out from it."""

    def __init__(self, folder: Path) -> None:
        found = {file.stem: json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))}
        self.parts: dict[str, Json] = defaultdict(dict, found)

    def __call__(self, part: str, name: str) -> float:
        if part.startswith("floor"):  # It runs in turns with gitsync, in the same part.
            part, name = part.replace("floor", "gitsync"), f"floor_{name}"
        return self.parts[part].get(name, math.nan)

    def over_floor(self, part: str) -> float:
        """The median of the pairs, since the machine's speed differs from one pair to the next."""
        runs = (self.parts[part].get(name, ()) for name in ("cold_each_s", "floor_cold_each_s"))
        return median([ours / floor for ours, floor in zip(*runs, strict=True)] or [math.nan])

    def of_argocd(self, ending: str, name: str) -> float:
        """The better of the two."""
        both = (self(part + ending, name) for part in ("argocd", "argocd-tuned"))
        return min((figure for figure in both if not math.isnan(figure)), default=math.nan)


def report(results: Path, docs: Path | None) -> None:
    figures = Figures(results)
    text = "\n\n".join(_sections(figures)) + "\n"
    print(text)
    panels = {
        label: [
            (who, value, _shown(name, value))
            for part, who in _CONTENDERS.items()
            if not math.isnan(value := figures(part + ending, name))
        ]
        for label, ending, name in _CHARTED
    }
    (docs / "images" if docs else results).joinpath("benchmark.svg").write_text(chart(panels))
    if docs:
        page = docs / "performance.md"
        page.write_text(_PLACE.sub(lambda _: f"{text}\n", page.read_text()))


def _sections(figures: Figures) -> Iterator[str]:
    small = figures.parts["gitsync"]
    if "rest_s" not in small:
        sys.exit("The report needs the figures of the part `gitsync`. Run that first.")
    yield "![gitsync against Argo CD, kubectl and the floor](images/benchmark.svg)"
    yield (
        f"{small['objects']:,} objects in {small['stacks']} stacks, on {small['machine']}. "
        f"Rest is {small['rest_s']:g} s. A dash was not measured."
    )
    if broken := [name for name, part in figures.parts.items() if "error" in part]:
        yield f"**These parts did not finish: {', '.join(broken)}.**"
    rows = (
        [label, *(_shown(name, figures(part + ending, name)) for part in _CONTENDERS)]
        for label, ending, name in _MEASURES
    )
    yield _table(["", *_CONTENDERS.values()], rows)
    yield "Each ratio is to the better Argo CD on that measure."
    yield _table(["Measure", "Target", "Result", ""], _race_targets(figures))
    yield "### A commit, against its floor"
    rows = (
        [label, *(_shown(name, figures(part, name)) for name in _OF_SHAPES)]
        for part, label in _SHAPES.items()
    )
    yield _table(["", *_OF_SHAPES.values()], rows)
    ours, floor = (
        _shown("_s", figures("gitsync-distant", f"{who}cold_s")) for who in ("", "floor_")
    )
    yield f"At that distance an empty cluster takes {ours}, and the floor {floor}."
    yield _table(["Measure", "Target", "Result", ""], _shared_base_targets(figures))
    yield "The CPU time of each party meanwhile. They all share the machine's cores."
    rows = (
        [label, *(_shown("_s", figures("shared-base", f"{work}_{who}_cpu_s")) for who in _PARTIES)]
        for work, label in (("commit", "The commit"), ("plan", "The plan"))
    )
    yield _table(["", *_PARTIES.values()], rows)
    yield "### Growth"
    rows = (
        [label, *(_shown(name, figures(part, name)) for name in _OF_CASES)]
        for part, label in _CASES.items()
    )
    yield _table(["", *_OF_CASES.values()], rows)
    yield "Each ratio is to the small case, which was timed again around each 10,000 objects."
    yield _table(["Measure", "Target", "Result", ""], _growth_targets(figures))
    yield f"In a straight line from these, {_FLEET:,} stacks in one agent would take:"
    yield _table(["Objects a stack", *_EXTENDED.values()], _extended(figures))
    yield "### Replicas over many targets"
    yield from _fleet(figures)
    yield "### Beside a server that hangs"
    yield "Another stack's usual time, its time meanwhile, and their ratio. The target is 2."
    yield _table(["What hangs", *_BESIDE.values(), ""], _beside_hanging(figures))


def _race_targets(figures: Figures) -> Iterator[Row]:
    for (label, ending, name), times, floors in (
        (_COLD, 10, 1.6),
        (_KUSTOMIZE_COLD, 10, None),
        (_HELM_COLD, 10, None),
        (_EXISTING, 4, 3),
        (_COMMIT, 10, None),
        (_KUSTOMIZE_COMMIT, 4.5, None),
        (_HELM_COMMIT, 4, None),
        (_REPAIR, 5, None),
    ):
        ours = figures(f"gitsync{ending}", name)
        ratio = figures.of_argocd(ending, name) / ours
        yield _judged(label, f"{times} times faster", ratio, "{:.1f} times", ratio >= times)
        if floors:
            yield _at_most("", floors, figures.over_floor(f"gitsync{ending}"), " times the floor")
    most = max(figures(part, "commit_requests") for part in _SHAPES)
    yield _at_most("Requests for a commit, in any shape", 3, most)
    for (label, ending, name), share in ((_MEMORY, 0.333), (_CPU, 0.1)):
        ratio = figures("gitsync", name) / figures.of_argocd(ending, name)
        yield _at_most(label, share, ratio, " of Argo CD's")
    yield _at_most("Requests at rest, watches aside", 0, figures("gitsync", "rest_requests"))
    by_kind = figures("gitsync", "timer_requests") / len(COLLECTIONS)
    yield _at_most("Requests for a timer pass of every stack", 3, by_kind, " a kind")
    yield _at_most("Writes and dry runs after a restart", 0, figures("gitsync", "restart_writes"))
    pip = figures("gitsync", "pip_help_s")
    for label, name in (("`gitsync --help`", "help_s"), ("`gitsync status`", "status_s")):
        seconds = figures("gitsync", name)
        label = f"{label}, {_shown(name, seconds)}"
        yield _at_most(label, 1, seconds / pip, " of `pip --help`")


def _shared_base_targets(figures: Figures) -> Iterator[Row]:
    overlays = _shown("stacks", figures("shared-base", "stacks"))
    for label, name in (
        (f"A commit to a base that {overlays} overlays share", "commit"),
        ("Its pull request's plan", "plan"),
    ):
        ours, floor = (figures("shared-base", f"{who}{name}_s") for who in ("", "floor_"))
        yield _at_most(f"{label}, {_shown('_s', ours)}", 1.5, ours / floor, " times the floor")


def _growth_targets(figures: Figures) -> Iterator[Row]:
    def grown(part: str, name: str) -> float:
        plain = name.removeprefix("bulk_")
        small = figures.parts[part].get(f"small_{plain}", figures("gitsync", plain))
        return figures(part, name) / small

    for part in ("large-stacks", "many-stacks", "history"):
        limits = {"commit_s": 2.0, "repair_s": 2.0}
        if part != "history":
            limits |= {"bulk_commit_s": 2, "bulk_repair_s": 2, "commit_cpu_s": 2}
            limits |= dict.fromkeys(("cold_s", "peak_mib"), grown(part, "objects"))
        for name, limit in limits.items():
            label = f"{_CASES[part]}: {_OF_CASES[name].lower().replace('cpu', 'CPU')}"
            yield _at_most(label, limit, grown(part, name), " times")
        if part != "history":
            label = f"{_CASES[part]}: peak memory, the bulk sync included"
            yield _at_most(label, 300, figures(part, "bulk_peak_mib"), " MiB")
    yield _at_most("Unmanaged objects: peak memory", 1.05, grown("unmanaged", "peak_mib"), " times")


def _fleet(figures: Figures) -> Iterator[str]:
    size = (_shown(name, figures("fleet-one-replica", name)) for name in ("stacks", "targets"))
    yield "{} overlays on {} targets, after their first sync. Each replica has:".format(*size)
    rows = (
        [label, *(_each(name, figures.parts[part].get(name, [math.nan])) for name in _OF_REPLICAS)]
        for part, label in _FLEETS.items()
    )
    yield _table(["", *_OF_REPLICAS.values()], rows)


def _each(name: str, values: Iterable[float]) -> str:
    return ", ".join(_shown(name, value) for value in values)


def _beside_hanging(figures: Figures) -> Iterator[Row]:
    for part, label in _HANGING.items():
        pairs = [(figures(part, f"{n}_s"), figures(part, f"hanging_{n}_s")) for n in _BESIDE]
        worst = max(slow / usual for usual, slow in pairs)
        cells = (f"{_shown('_s', a)}, {_shown('_s', b)}: {b / a:.2f}" for a, b in pairs)
        if math.isnan(worst):
            yield [label, *"---", "not measured"]
        else:
            yield [label, *cells, "met" if worst <= 2 else "**missed**"]


def _extended(figures: Figures) -> Iterator[Row]:
    for part in ("many-stacks", "large-stacks"):
        each = figures(part, "objects") / figures(part, "stacks")
        small = figures("gitsync", "objects") / each  # In stacks of this size.
        times = (_FLEET - small) / (figures(part, "stacks") - small)
        row = [_shown("objects", each)]
        for name in _EXTENDED:
            base = figures.parts[part].get(f"small_{name}", figures("gitsync", name))
            # A commit's cost grows with the stacks, and among few of them by less than it varies.
            is_noise = (part, name) == ("large-stacks", "commit_cpu_s")
            extended = math.nan if is_noise else base + (figures(part, name) - base) * times
            row.append(_shown(name, extended))
        yield row


def _at_most(label: str, limit: float, value: float, unit: str = "") -> Row:
    target = "-" if math.isnan(limit) else f"at most {limit:g}{unit}"
    return _judged(label, target, value, "{:.3g}" + unit, value <= limit)


def _judged(label: str, target: str, value: float, form: str, is_met: bool) -> Row:
    if math.isnan(value):
        return [label, target, "-", "not measured"]
    return [label, target, form.format(value), "met" if is_met else "**missed**"]


def _shown(name: str, value: float) -> str:
    if math.isnan(value):
        return "-"
    if name.endswith("_s"):
        return f"{value * 1000:.0f} ms" if value < 1 else f"{value:,.1f} s"
    return f"{value:,.0f}" + (" MiB" if name.endswith("mib") else "")


def _table(head: Row, rows: Iterable[Row]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in (head, *rows))
    return "\n".join([first, "|" + "-|" * len(head), *rest])
