"""`forge audit`."""

from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.common import Cpu, Db, Force, Gpu, Json, Overrides, app, print_json, registry_path, say
from forgebench.errors import InputError
from forgebench.protocols.conventions import CONVENTIONS

_PRESET_HELP = (
    f"For geometry, a protocol. For images, one of {', '.join(CONVENTIONS)}. Flags may follow, as in inria,clamp=off.  "
    "[default: the dataset's]"
)


@app.command()
def audit(
    words: Annotated[list[str], typer.Argument(metavar="FILES|CELL", help="In one of the three forms above.")],
    start: Annotated[str | None, typer.Option("--from", metavar="PRESET", help=_PRESET_HELP)] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="PRESET", help="The other side, likewise.")] = None,
    split: Annotated[
        str | None, typer.Option(metavar="train|val|test", help="The split of both sides.  [default: test]")
    ] = None,
    from_split: Annotated[str | None, typer.Option(metavar="SPLIT", help="The split that goes with --from.")] = None,
    to_split: Annotated[str | None, typer.Option(metavar="SPLIT", help="The split that goes with --to.")] = None,
    alpha: Annotated[
        str | None,
        typer.Option(
            metavar="straight|premultiplied", help="How PRED's images store colour.  [default for PNG: straight]"
        ),
    ] = None,
    place: Annotated[
        str | None, typer.Option(metavar="none|fit|align", help="Place PRED on GT first.  [default: none]")
    ] = None,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the waterfall chart.")] = None,
    force: Force = False,
    json: Json = False,
    overrides: Overrides = None,
    gpu: Gpu = None,
    cpu: Cpu = False,
    db: Db = None,
) -> None:
    """Show how much of a gap between two scores comes from the rules of scoring, option by option.

    \b
    forge audit PRED [PRED2] GT
    forge audit SCENE_DIR PRED [PRED2]
    forge audit DATASET SETTING [METHOD [METHOD2]]

    Geometry: give PRED and GT, or a cell, and two protocols. It explains Chamfer distance, or the first of
    --set metrics=..., and says whether the protocol changes the order of the methods.

    Images: give a scene and a splat .ply or a folder of renders, or a cell, and two conventions. It explains PSNR. On a
    mesh dataset it also shows what antialiasing, masking, the background and SSIM's border do to the ranking.

    Of two predictions, the first was reported under --from and the second under --to.

    \b
    Example: forge audit pred.glb gt.glb --from eschernet --to convonet
    """
    from forgebench.formats.outputs import OutputFile
    from forgebench.report.audit.findings import audit_json
    from forgebench.report.audit.text import print_audit
    from forgebench.report.audit.waterfall import is_waterfall, waterfall_svg
    from forgebench.workflows.audit.choose import choose_audit
    from forgebench.workflows.audit.plan import Request

    if svg and (svg.suffix.lower() != ".svg" or not svg.parent.is_dir()):
        raise InputError(f"--svg {svg}: give a name that ends in .svg, in a folder that exists")
    if chart := svg and OutputFile(svg, force, is_waterfall):
        chart.check()
    request = Request(start, end, from_split or split, to_split or split, overrides or ())
    chosen = choose_audit(words, request, registry_path(db), alpha, place)
    if svg and not chosen.subjects.audited:
        raise InputError("--svg draws one method's gap; name the METHOD")

    from forgebench.evaluator.device import pick_device

    found = chosen.run(pick_device(gpu, cpu, say), say)
    # The chart goes first, since `| head` ends the command; and a full disk must not cost the result.
    try:
        if chart and found.gap:
            chart.write(waterfall_svg(found.gap))
    finally:
        if json:
            print_json(audit_json(found))
        else:
            print_audit(found)
