"""The list of commands in `forge --help`, grouped by task."""

from typing import Any

from typer.core import TyperGroup

TASKS = {
    "Get started": {
        "eval": "Go from folders of meshes to a table, in one command.",
        "score": "Score one prediction against its GT.",
        "demo": "Make a small benchmark and score it.",
        "doctor": "Check that this machine can score.",
    },
    "Set up a study": {
        "prepare": "Make a dataset from GT meshes or from photos.",
        "add": "Register a dataset, a method's meshes or a study file.",
        "check": "Find faults in a dataset's photos, cameras and GT.",
        "todo": "Count the meshes that each method still has to make.",
        "generate": "Run a method on the objects that it lacks.",
    },
    "Score and finish": {
        "claim": "Score whatever is pending, on GPUs or the CPU.",
        "status": "Show what is finished, and what to run next.",
        "fail": "Declare that a method made nothing for an object.",
        "exclude": "Leave an object out of every method's means.",
        "retry": "Queue failed jobs again.",
        "rescore": "Score again, or queue a variant of the protocol.",
    },
    "Read the results": {
        "table": "Print a table, as text, Markdown, LaTeX, CSV or JSON.",
        "compare": "Test whether two methods differ.",
        "show": "Show one object's scores, and where they came from.",
        "audit": "Explain a gap between two scores by the rules of scoring.",
        "import": "Read another evaluator's results, to compare with.",
    },
    "Publish": {
        "figure": "Draw a grid of objects and methods.",
        "plot": "Plot metrics against training steps or another tag.",
        "report": "Write a static site of tables, charts and renders.",
        "export": "Write results, placed meshes and renders as files.",
    },
    "Look after the registry": {
        "backup": "Copy the registry, even while workers run.",
        "merge": "Take in the scores of another registry.",
        "remove": "Take a method's cell out of the tables.",
    },
}


class GroupedByTask(TyperGroup):
    # Newer versions of Typer keep Click's types private, so these two cannot be named.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(len(name) for name in self.commands)
        for task, summaries in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])
