"""Whatever is done in whatever order, a final cell holds exactly one current score for each expected object."""

import hashlib
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from forgebench.jobs import Failed, Scores
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.exclusions import exclude_objects, include_objects
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.merge.run import merge_registry
from forgebench.registry.queue.commands import queue_work, rescore, retry
from forgebench.registry.state.cells import cell_states
from forgebench.registry.state.results import view_results
from tests.support.registry_kit import (
    PROVENANCE,
    drain,
    fake_outcome,
    fresh_registry,
    make_dataset,
    make_meshes,
    query,
    start_worker,
    write_photo,
)

NAMES = ("cup", "mug")
TAGS = {"iv": ["front"], "nv": ["cam00", "cam02"]}
names, methods, versions = st.sampled_from(NAMES), st.sampled_from("ab"), st.integers(0, 2)


def signed(*hashes):
    """A number that only these very inputs give."""
    return int(hashlib.sha256("".join(hashes).encode()).hexdigest()[:8], 16) / 2**32


def score(job):
    outcome = fake_outcome(job)
    if isinstance(outcome, Scores):
        for view in job.views:
            inputs = (job.prediction.source.sha256, job.gt.sha256, view.photo.sha256)
            outcome.views[view.tag]["ssim"] = signed(*inputs, str(job.protocol.antialias))
    return outcome


class Study(RuleBasedStateMachine):
    """The model is the disk: `folders` says where each cell's meshes lie, and the hashes are taken from the files."""

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.root = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.registry = self.stack.enter_context(fresh_registry(self.root / "forge.db"))
        add_dataset(self.registry, "fb", **make_dataset(self.root, NAMES))
        self.folders, self.excluded, self.n_folders = {}, set(), 0
        self.add("a", set(NAMES), 0, "none")
        self.worker, self.held = start_worker(self.registry), []
        self.old_copy = self.registry.backup()

    def teardown(self):
        self.stack.close()

    @rule(
        method=methods, supplied=st.sets(names, min_size=1), version=versions, place=st.sampled_from(["none", "align"])
    )
    def add(self, method, supplied, version, place):
        self.n_folders += 1
        self.folders[method] = make_meshes(self.root / f"run{self.n_folders}", supplied, f"v{version}")
        add_meshes(self.registry, "fb", "1v", method, self.folders[method], place)

    @rule(what=st.sampled_from(["mesh", "gt", "photo"]), name=names, version=versions)
    def overwrite(self, what, name, version):
        if what == "gt":
            (self.root / f"exp/gt/{name}/canon.glb").write_text(f"gt {version}")
        elif what == "photo":
            write_photo(self.root / f"heldout/inputs/{name}_cam00.png", version)
        elif (self.folders["a"] / f"{name}.glb").exists():
            make_meshes(self.folders["a"], [name], f"v{version}")

    @rule(limit=st.integers(1, 4), variant=st.sampled_from([(), ("antialias=off",), ("min_vis=0",)]))
    def claim(self, limit, variant):
        for protocol in queue_work(self.registry, variant):
            self.worker.accept(protocol, PROVENANCE)
        self.held += self.worker.exchange(limit=limit)

    @rule(fail=st.booleans())
    def write(self, fail):
        """Claims from before a crash are written too, as by a worker that was only thought dead."""
        self.worker.exchange([(claim, Failed("bad mesh") if fail else score(claim.job)) for claim in self.held])
        self.held = []

    @rule()
    def accept_mix(self):
        add_meshes(self.registry, "fb", "1v", "a", self.folders["a"], top_up=True)

    @rule()
    def crash(self):
        self.worker.crashed()

    @rule()
    def finish(self):
        self.worker.release()
        retry(self.registry)
        drain(self.registry, score=score)
        for state in cell_states(self.registry):
            supplied = {path.stem for path in self.folders[state.cell.method].iterdir()}
            assert {*state.scored, *state.held} == supplied - self.excluded

    @rule(name=names)
    def exclude(self, name):
        self.excluded ^= {name}
        include_objects(self.registry, "fb", NAMES)
        exclude_objects(self.registry, "fb", dict.fromkeys(self.excluded, "a reason"))

    @rule(name=names)
    def rescore(self, name):
        rescore(self.registry, "fb", objects=[name])

    @rule(old=st.booleans())
    def merge(self, old):
        """Either a copy that another server has just scored, or the one that the last merge left behind."""
        if not old:
            shutil.move(self.registry.backup(), self.old_copy)
        with open_registry(self.old_copy, "write") as other:
            if not old:
                drain(other, score=score)
            merge_registry(self.registry, other)

    @invariant()
    def a_final_cell_holds_one_current_score_for_each_expected_object(self):
        for state in cell_states(self.registry):
            if not state.final:
                continue
            results = view_results(self.registry, state, state.scored)
            assert set(results) == set(NAMES) - self.excluded != set()
            for name, groups in results.items():
                mesh, gt = self.folders[state.cell.method] / f"{name}.glb", self.root / f"exp/gt/{name}/canon.glb"
                for group, folder in (("iv", "exp"), ("nv", "heldout")):
                    assert list(groups[group]) == TAGS[group]
                    for tag, values in groups[group].items():
                        files = (mesh, gt, self.root / folder / f"inputs/{name}_{tag}.png")
                        hashes = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
                        assert values["ssim"] == signed(*hashes, "True")
        keys = "cell_id, object_id, prediction_sha256, gt_sha256, transform"
        assert query(self.registry, f"SELECT 1 FROM score GROUP BY {keys} HAVING count(*) > 1") == []
        standing = "result JOIN result_value ON result_id = id WHERE NOT retired GROUP BY score_id, metric_id, view_id"
        assert query(self.registry, f"SELECT 1 FROM {standing} HAVING count(*) > 1") == []


TestStudy = Study.TestCase
TestStudy.settings = settings(max_examples=20, stateful_step_count=25)
