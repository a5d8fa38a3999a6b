"""The dispatch mode behind FakeGpu. Host tensors stay real, and every operation on the device is looked at."""

import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from triton import JITFunction

import forgebench

DEVICE = torch.device("cuda", 0)
_PACKAGE = Path(forgebench.__file__).parent
_REAL_RUN = JITFunction.run
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# On CUDA, these read an error code or a norm back before they return.
_HIDDEN_WAITS = {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_matrix_exp"}
_LAUNCH_NOTHING = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}


@dataclass(frozen=True)
class Wait:
    operation: str
    site: str
    in_read_back: bool


@dataclass(frozen=True)
class Pointer:
    """All that Triton's compiler learns from a tensor."""

    dtype: torch.dtype
    misalignment: int

    def data_ptr(self):
        return self.misalignment


@dataclass(frozen=True)
class KernelCall:
    kernel: JITFunction
    args: tuple
    named: dict

    def compile(self):
        """Compile the kernel for these arguments and for the target of Triton's active driver."""
        return _REAL_RUN(self.kernel, *self.args, grid=(1,), warmup=True, **self.named)


class Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches, self.waits, self.kernel_calls = Counter(), [], []
        self.uploads = 0

    def launch(self, kernel, args, named):
        """Stand in for the launch of a Triton kernel."""
        if any(_on_host(value) for value in tree_leaves((args, named))):
            raise RuntimeError(f"mixed devices: {kernel.__name__} is given a host tensor at {_site()}")
        self.launches[f"triton {kernel.__name__}"] += 1
        self.kernel_calls.append(KernelCall(kernel, *tree_map_only(torch.Tensor, _pointer, (args, named))))

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace == "prim":
            return func(*args, **kwargs)
        name, leaves = func.overloadpacket.__name__, tree_leaves((args, kwargs))
        target = kwargs.get("device")
        if not any(isinstance(leaf, FakeTensor) for leaf in leaves) and (target is None or target.type != "cuda"):
            with unset_fake_temporarily():
                return func(*args, **kwargs)
        if not func.is_view and name not in _LAUNCH_NOTHING:
            self.launches[name] += 1

        if name in ("_to_copy", "copy_"):
            source = args[name == "copy_"]
            to_host = _on_host(args[0]) if name == "copy_" else target is not None and target.type == "cpu"
            if to_host:
                self._wait("a copy to the host")
                return _with_stand_ins(func, args, kwargs)
            self.uploads += _on_host(source)
            if _on_host(source) and source.dim() and not (kwargs.get("non_blocking") or any(args[2:])):
                self._wait("a blocking upload")
            return func(*args, **kwargs)

        indices = [index for index in args[1] if index is not None] if name in _INDEXING else []
        if any(_on_host(index) for index in indices):
            self._wait("the upload of an index")
        # CUDA takes a host tensor with no dimensions as a plain number.
        if any(_on_host(leaf) and leaf.dim() and not any(leaf is index for index in indices) for leaf in leaves):
            raise RuntimeError(f"mixed devices: {name} is given a host tensor at {_site()}")
        if name in _HIDDEN_WAITS:
            self._wait(name)
        elif any(index.dtype == torch.bool for index in indices) and not _fills_a_mask(name, args):
            self._wait("indexing by a mask")
            return self._guess(func, args, kwargs) if name == "index" else args[0]
        elif not indices and _needs_values(func, kwargs):
            self._wait(name)
            return self._guess(func, args, kwargs)
        return func(*args, **kwargs)

    def _guess(self, func, args, kwargs):
        result = _with_stand_ins(func, args, kwargs)
        return tree_map_only(
            torch.Tensor, lambda real: torch.empty(real.shape, dtype=real.dtype, device=DEVICE), result
        )

    def _wait(self, operation):
        self.waits.append(Wait(operation, _site(), any(frame.name == "read_back" for frame in _frames())))


def _on_host(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, FakeTensor)


def _needs_values(func, kwargs):
    tagged = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
    return tagged and kwargs.get("output_size") is None


def _fills_a_mask(name, args):
    """Say whether this is `x[mask] = number`, which torch turns into `masked_fill_`."""
    return name != "index" and sum(index is not None for index in args[1]) == 1 and _on_host(args[2])


def _with_stand_ins(func, args, kwargs):
    """Run `func` on the host, with ones for the device's values. Square matrices are identities, to be rotations."""

    def stand_in(fake):
        if fake.is_floating_point() and fake.dim() >= 2 and fake.shape[-1] == fake.shape[-2]:
            return torch.eye(fake.shape[-1], dtype=fake.dtype).expand(fake.shape).clone()
        return torch.ones(fake.shape, dtype=fake.dtype)

    with unset_fake_temporarily():
        args, kwargs = tree_map_only(FakeTensor, stand_in, (args, kwargs))
        return func(*args, **kwargs)


def _pointer(tensor):
    return Pointer(tensor.dtype, tensor.storage_offset() * tensor.element_size() % 16)


def _frames():
    stack = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    return [frame for frame in stack if Path(frame.filename).is_relative_to(_PACKAGE)]


def _site():
    frame = _frames()[0]
    return f"{Path(frame.filename).relative_to(_PACKAGE)}:{frame.lineno}"
