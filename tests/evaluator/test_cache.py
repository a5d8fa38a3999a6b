"""The cache of photos and embeddings may save time, and must never change a number."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from forgebench.errors import InputError
from forgebench.evaluator.appearance import clip_net
from forgebench.evaluator.appearance.embedding_queue import Embedder
from forgebench.evaluator.inputs.cache import Cache, CacheEntry
from forgebench.evaluator.inputs.reading import FileChanged, read_photos
from forgebench.evaluator.scoring import Evaluator
from forgebench.formats.hashing import sha256_file
from forgebench.jobs import Source, View
from tests.support.shapes import camera

pytest.importorskip("triton")
from tests.support.fake_gpu.jobs import mesh_file, mesh_job


def noise(seed, size=3000):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@given(st.integers(0, 4000), st.sampled_from(["flip", "cut", "zero"]))
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path_factory, place, damage):
    cache, array = Cache(tmp_path_factory.mktemp("cache"), 1 << 30, "1"), noise(0).reshape(10, -1)
    cache.put("key", CacheEntry(array, [True]))
    (path,) = files_in(cache.folder)
    content = bytearray(path.read_bytes())
    place %= len(content) - 8
    content[place:] = {
        "flip": bytes([content[place] ^ 1]) + content[place + 1 :],
        "cut": b"",
        "zero": bytes(len(content) - place),
    }[damage]
    path.write_bytes(content)
    assert cache.get("key") is None
    cache.put("key", CacheEntry(array, [True]))
    assert np.array_equal(cache.get("key").array, array) and cache.get("key").facts == [True]


def test_an_entry_serves_only_its_own_key_and_version(tmp_path):
    cache = Cache(tmp_path, 1 << 30, "1")
    cache.put("a", CacheEntry(noise(0)))
    cache.put("b", CacheEntry(noise(1)))
    assert replace(cache, version="2").get("a") is None
    shutil.copy(cache._path("a"), cache._path("b"))
    assert cache.get("b") is None


def test_the_cache_keeps_within_its_limit_and_drops_what_was_used_longest_ago(tmp_path):
    cache = Cache(tmp_path, 256 * 3 * 4096, "1")
    keys = [key for key in map(str, range(3000)) if cache._path(key).parent.name == "00"][:5]
    (tmp_path / "00").mkdir()
    (theirs := tmp_path / "00/notes.txt").write_bytes(bytes(100_000))
    for age, key in enumerate(keys[:3]):
        cache.put(key, CacheEntry(noise(0)))
        os.utime(cache._path(key), (age, age))
    assert cache.get(keys[0])
    cache.put(keys[3], CacheEntry(noise(0)))
    cache.put(keys[4], CacheEntry(noise(0, 20_000)))
    assert [cache.get(key) is not None for key in keys] == [True, False, True, True, False]
    assert theirs.exists()


def test_writers_readers_and_deletion_may_race(tmp_path):
    cache = Cache(tmp_path / "root/photos", 256 * 4096, "1")

    def work(step):
        if step % 50 == 49:
            shutil.rmtree(tmp_path / "root", ignore_errors=True)
        cache.put(str(step % 7), CacheEntry(noise(step % 7)))
        return (found := cache.get(str(step % 5))) and np.array_equal(found.array, noise(step % 5))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(300))) == {True, None}


def test_a_cache_that_is_off_or_cannot_be_written_is_only_empty(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for folder, limit in (("file/cache", "4"), ("cache", "0")):
        monkeypatch.setenv("FORGE_CACHE", str(tmp_path / folder))
        monkeypatch.setenv("FORGE_CACHE_GB", limit)
        (cache := Cache.named("photos", 1, "1")).put("key", CacheEntry(noise(0)))
        assert cache.get("key") is None and files_in(tmp_path) == [tmp_path / "file"]
    monkeypatch.setenv("FORGE_CACHE_GB", "4G")
    with pytest.raises(InputError, match="FORGE_CACHE_GB=4G"):
        Cache.named("photos", 1, "1")


@pytest.mark.parametrize("channels", [3, 4])
def test_a_photo_is_decoded_once_and_a_change_still_shows(tmp_path, monkeypatch, channels):
    cache, path, pixels = Cache(tmp_path / "cache", 1 << 30, "1"), tmp_path / "a.png", noise(0, (5, 7, channels))
    Image.fromarray(pixels).save(path)
    source = Source(str(path), sha256_file(path))
    ((_, facts),) = read_photos([source], cache)
    with monkeypatch.context() as patch:
        patch.setattr("forgebench.evaluator.inputs.reading.decode_photo", Mock(side_effect=AssertionError))
        ((photo, later_facts),) = read_photos([source], cache)
    assert np.array_equal(photo.pixels[..., :channels], pixels)
    assert later_facts == facts and facts.has_alpha == (channels == 4)
    Image.fromarray(255 - pixels).save(path)
    assert isinstance(read_photos([source], cache)[0], FileChanged)


class Thumbnails(Embedder):
    """Stands in for CLIP, and counts the crops that it is given."""

    batch, width = 8, 3 * 6 * 6

    def __init__(self, tag, device):
        self.digests, self._offset = {"clip": tag}, len(tag) / 20

    def crops(self, image, regions):
        return regions.resized(image, 6)

    def embed(self, crops):
        self.sizes.append(len(crops))
        return torch.sin(9 * crops.flatten(1) + self._offset)


def test_references_are_embedded_once_and_again_after_any_change(tmp_path, monkeypatch):
    monkeypatch.setattr(clip_net, "Clip", Thumbnails)
    monkeypatch.setattr(Thumbnails, "sizes", [], raising=False)

    def score(job, limit="1"):
        monkeypatch.setenv("FORGE_CACHE_GB", limit)
        Thumbnails.sizes.clear()
        (scores,) = Evaluator("cpu").evaluate([job])
        return scores.views, sum(Thumbnails.sizes)

    job = replace(mesh_job(tmp_path, "toys300", ["metrics=clip"], photos=1), geometry=False)
    Image.fromarray(noise(0, (48, 48, 4))).save(job.views[0].photo.path)
    job = replace(job, views=(*job.views, View("orbit", camera((2, 1, 1), (40, 40)))))
    first, embedded = score(job)
    assert embedded == 4 and score(job) == (first, 2)

    def check(changed, references):
        assert score(changed) == (score(changed, limit="0")[0], 2 + references)

    for setting in ("ref_background=black", "clip_weights=laion400m_e32", "image_size=32", "frame=gt_box"):
        check(replace(job, protocol=job.protocol.with_overrides([setting])), references=2)
    check(replace(job, views=(job.views[0], View("orbit", camera((1, 2, 1), (40, 40))))), references=1)
    mesh_file(tmp_path / "gt.glb", (0.5, 0.9, 0.4))
    check(job, references=1)
    Image.fromarray(noise(1, (48, 48, 4))).save(job.views[0].photo.path)
    check(job, references=1)
