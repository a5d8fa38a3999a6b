"""Reading the METHOD=PATTERN arguments of `forge eval`."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.files import PathLike
from forgebench.registry.tags import TaggedName, read_tag_options

_METHOD_AND_SOURCE = re.compile(r"([^=]+:\w+=[^=,]+(?:,(?:[A-Za-z_]\w*=)?[^=,/]+)*|[^=]+)=(.+)")


def read_methods(arguments: Iterable[str]) -> dict[str, str]:
    """Split arguments such as `ours=out/{obj}.glb`. The name may have tags, and the pattern may hold `=`."""
    methods: dict[str, str] = {}
    for argument in arguments:
        if not (match := _METHOD_AND_SOURCE.fullmatch(argument)):
            raise InputError(f"{argument}: expected METHOD=PATTERN, such as ours='out/{{obj}}/mesh.obj'")
        if match[1] in methods:
            raise InputError(f"{match[1]} is given twice; give each method a name of its own")
        methods[match[1]] = match[2]
    return methods


def filled_sources(methods: Mapping[str, PathLike]) -> dict[str, Path]:
    """Give each cell its own pattern. A name such as `ours:seed=0,1,2` stands for a cell for each seed."""
    sources: dict[str, Path] = {}
    for method, source in methods.items():
        base, _, tags = method.rpartition(":")
        names = [TaggedName.parse(method)]
        if base and "=" in tags and not names[0].tags:
            names = TaggedName(base).each_with(read_tag_options([tags]))
        filled = {str(name): Path(name.fill(str(source))) for name in names}
        if len(set(filled.values())) < len(filled):
            keys = " and ".join(f"{{{key}}}" for key in names[0].tags)
            raise InputError(f"{method}: several cells share one folder; put {keys} in the pattern")
        if twice := filled.keys() & sources.keys():
            raise InputError(f"{min(twice)} is given twice; give each method a name of its own")
        sources |= filled
    return sources
