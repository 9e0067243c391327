"""`tritonbind models`."""

import json
from collections.abc import Sequence
from typing import Any

from .. import Server, TritonError
from ._embedded import FORMAT_VERSION, Parser, describe, load, model_names, one_line, serving

_EPILOG = """\
A size of -1 in a shape stands for any size.

exit status: 0 all are ready, 1 some failed, 2 wrong usage, 130 interrupted, 141 closed pipe"""


def main(argv: Sequence[str], prog: str) -> int:
    parser = Parser(
        prog, "Load the models, and show their inputs and outputs or why they failed.", _EPILOG
    )
    parser.add_argument(
        "models", nargs="*", default=[], metavar="MODEL", help="the default is every model"
    )
    arguments = parser.parse_intermixed_args(argv)
    with serving(arguments) as (server, output):
        reports = []
        for name in model_names(server, arguments.models):
            reports.append(_examine(server, name))
            if not arguments.json:
                print(_as_text(reports[-1], arguments.verbose), file=output)
        if arguments.json:
            document = {"format_version": FORMAT_VERSION, "models": reports}
            print(json.dumps(document, indent=2, ensure_ascii=False), file=output)
        elif not reports:
            print("The repository has no models.", file=output)
    return int(any(report["reason"] is not None for report in reports))


def _examine(server: Server, name: str) -> dict[str, Any]:
    # Loading each by name ties every cause to its model, even one that Triton only logs.
    try:
        return {"name": name, "state": "READY", "reason": None, **describe(load(server, name))}
    except TritonError as error:
        failure = {"name": name, "state": "UNAVAILABLE", "reason": str(error)}
        return {**failure, "versions": [], "inputs": [], "outputs": []}


def _as_text(report: dict[str, Any], verbose: bool) -> str:
    heading = f"{report['name']}: {report['state']}"
    if (reason := report["reason"]) is not None:
        return f"{heading}\n  {reason if verbose else one_line(reason)}"
    facts = [report["backend"], "version " + " ".join(map(str, report["versions"]))]
    if report["max_batch_size"]:
        facts.append(f"batches of up to {report['max_batch_size']}")
    facts.extend(trait for trait in ("streams", "stateful") if report[trait])
    lines = [f"{heading} ({', '.join(facts)})"]
    width = max((len(each["name"]) for each in report["inputs"] + report["outputs"]), default=0)
    for kind in ("input", "output"):
        lines.extend(
            f"  {kind:6}  {each['name']:{width}}  {each['datatype']:6} {each['shape']}"
            + (" optional" if each.get("optional") else "")
            for each in report[f"{kind}s"]
        )
    return "\n".join(lines)
