"""Time the whole of `forge claim` on one dataset, and then on a method added later, beside a plain evaluator.

    python benchmarks/speed.py DATA --kind fb [--copies 8] [--methods 6] [--reference evaluate.py]

DATA has the layout of the test fixtures: exp/, pred/close/ and, for fb, heldout/ with heldout_index.json.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean

from measuring import claims
from measuring.reference import Reference, largest_differences, without
from measuring.shell import Shell, say
from measuring.untrained import use_untrained_clip
from PIL import Image


def plain_network_seconds(results: dict, data: Path) -> tuple[float, float]:
    """Time, for each object, float32 LPIPS a pair at a time and CLIP on all crops at once. Give CPU time too."""
    import lpips
    import open_clip
    import torch

    distance = lpips.LPIPS(net="alex", pnet_rand=True, verbose=False)
    clip = open_clip.create_model("ViT-B-32-quickgelu").eval()
    seconds = []
    for name, scores in results.items():
        photos = [next(data.glob(f"*/inputs/{name}_{tag}.png"), None) for tag in (*scores["iv"], *scores["nv"])]
        sizes = [Image.open(photo).size if photo else (512, 512) for photo in photos]
        pairs = [torch.rand(2, 1, 3, max(32, height), max(32, width)) for width, height in sizes]
        crops = torch.rand(2 * len(pairs), 3, 224, 224)
        began = time.perf_counter(), time.process_time()
        with torch.no_grad():
            for pair in pairs:
                distance(*pair, normalize=True)
            clip.encode_image(crops, normalize=True)
        seconds.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    timed = seconds[-(-len(seconds) // 4) :] or seconds
    wall, cpu = map(fmean, zip(*timed, strict=True))
    return wall, cpu


def measure(args: argparse.Namespace, work: Path) -> None:
    shell, data = Shell(None if args.cpu else 0), args.data.resolve()
    untrained = use_untrained_clip(shell, work / "weights") if args.untrained_clip else []
    claims.add_copies(shell, work, data, args.kind, args.copies, args.methods, [*args.set, *untrained])
    timing = claims.time_claim(shell, work)
    say(f"{args.kind} on {shell.device}, {args.methods} method(s){', CLIP untrained' * args.untrained_clip}")
    say(f"  forge claim: {timing}")
    claims.add_later_method(shell, work, args.kind)
    later = claims.time_claim(shell, work)
    say(f"  a method added later: {later}")
    claims.say_decoding(shell, work, 16)
    if args.profiled:
        shell.python("-m", "measuring.stages", work / "forge.db", shell.device, args.profiled, echo=True)
    ours = claims.first_copies(shell, work, args.kind)
    if args.cpu:
        wall, cpu = plain_network_seconds(ours, data)
        say(f"  plain LPIPS and CLIP: {wall * 1e3:.0f} ms an object, with {cpu / wall:.1f} cores busy")
        for label, each in (("forge claim", timing), ("a method added later", later)):
            ratios = each.seconds / wall, each.seconds * each.cores / cpu
            say("  {} takes {:.2f}× the time, and {:.2f}× the CPU time".format(label, *ratios))
    if args.reference:
        reference = Reference(args.reference.resolve(), args.untrained_clip)
        theirs = reference.run(shell, data, args.kind)
        say(f"  reference: {theirs.summary}; start-up {reference.start_up_seconds(shell):.1f} s")
        say(f"  ratio: {theirs.seconds / timing.seconds:.1f}×")
        checked = without(ours, ["clip"] * args.untrained_clip)
        say(f"  largest differences: {largest_differences([(checked, theirs.scores)])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--kind", choices=claims.PROTOCOLS, required=True)
    parser.add_argument("--copies", type=int, default=1, help="score each object under this many names")
    parser.add_argument("--methods", type=int, default=1)
    parser.add_argument("--profiled", type=int, default=8, help="objects in the pass that times each stage")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--reference", type=Path, help="the nvdiffrast + pytorch3d evaluator's script")
    parser.add_argument("--untrained-clip", action="store_true", help="for timing where the weights cannot be had")
    args = parser.parse_args()
    # The registry is thrown away, so no untrained score outlives the run.
    with tempfile.TemporaryDirectory() as work:
        measure(args, Path(work))


if __name__ == "__main__":
    main()
