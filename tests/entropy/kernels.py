"""The scorer's CUDA kernels with no GPU, for `test_kernels`. This leans on the insides of torch 2.11 and its Triton.

`compile` traces a block on fake CUDA tensors, has Inductor write its code for a named card, and compiles that to
cubins. `interpret` scores text with that code, in Triton's interpreter. Each needs a process of its own, since Triton
chooses between the two when it is imported.
"""

import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import triton
import triton.language as tl
from torch._inductor.codecache import PyCodeCache
from torch._inductor.graph import GraphLowering
from torch._subclasses import FakeTensorMode
from triton.language.extra import libdevice
from triton.runtime import interpreter

from data_assets.entropy.runtime import Runtime, choose_runtime
from data_assets.entropy.scoring import TransformerScorer
from data_assets.entropy.sizes import SIZES
from data_assets.entropy.tokens import column_of
from data_assets.entropy.transformer import Transformer, as_arrays, compiled_block
from tests.support.text import code, prose

SHAPE = replace(SIZES["blt"].shape, layers=1)
TOKENS = 896  # The interpreter is slow. These are enough for a document past the window, short ones and padding.
COLUMN = column_of([prose(1)[0].encode()[:70], b"", "".join(code(9)).encode()[:750], b"a\n"])
CARDS = {"H100": (9, 132), "A100": (8, 108)}  # The major compute capability, and the multiprocessors.


def scorer(runtime, shape=SHAPE):
    torch.manual_seed(0)
    weights = Transformer(SHAPE).stored()
    for name, gain in {"wq": 3, "wk": 3, "wo": 4, "output": 4}.items():  # So that entropies depend on attention.
        next(tensor for key, tensor in weights.items() if f"{name}.weight" in key).mul_(gain)
    return TransformerScorer(shape, as_arrays(weights), runtime)


def pretend(card):
    major, processors = CARDS[card]
    properties = SimpleNamespace(
        name=card,
        gcnArchName=card,
        major=major,
        minor=0,
        multi_processor_count=processors,
        regs_per_multiprocessor=65536,
        max_threads_per_multi_processor=2048,
        warp_size=32,
    )
    answers = {"is_available": True, "device_count": 1, "current_device": 0, "get_device_properties": properties}
    for name, answer in answers.items():
        patch(f"torch.cuda.{name}", lambda *_, answer=answer: answer).start()
    patch("torch._dynamo.device_interface.CudaInterface.get_device_properties", lambda *_: properties).start()
    patch("data_assets.entropy.runtime.gpu_error", lambda *_: None).start()
    patch.object(FakeTensorMode, "avoid_device_init", True).start()
    patch("torch._subclasses.fake_tensor.init_gpu_context").start()
    patch("torch.cuda.get_rng_state", torch.get_rng_state).start()
    for name in ("set_rng_state", "set_device", "_lazy_init", "_DeviceGuard"):
        patch(f"torch.cuda.{name}").start()
    patch("torch.cuda.device", lambda _: nullcontext()).start()
    target = triton.backends.compiler.GPUTarget("cuda", 10 * major, 32)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))


def generated_code(block, runtime, tokens):
    written = []

    def keep(graph):
        written.append(graph.codegen()[0].value)
        raise InterruptedError  # Loading it would need the driver.

    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad(), torch.device(runtime.device):
        tensors = {name: torch.empty(each.shape, dtype=each.dtype) for name, each in block.state_dict().items()}
        block.load_state_dict(tensors, assign=True)
        x, (cos, sin) = torch.empty(tokens, SHAPE.dim), torch.empty(2, tokens, 1, 2, SHAPE.head_dim // 2)
        attend = runtime.attention(torch.empty(tokens, dtype=torch.int32), SHAPE.window)
    with torch.no_grad(), patch.object(GraphLowering, "compile_to_module", keep):
        try:
            compiled_block()(block, x, cos, sin, attend, runtime.dtype)
        except Exception:
            if not written:
                raise
    return written[0]


def load(code):
    """The code's names, with its kernels not yet compiled."""
    names = {}

    def kernel(_, name, source, device_str):
        return getattr(PyCodeCache.load(source), name)

    patch("torch._inductor.runtime.triton_helpers.set_driver_to_gpu").start()
    with patch.multiple("torch._inductor.async_compile.AsyncCompile", triton=kernel, wait=lambda *_: None):
        exec(code, names)
    return names


def compile_(card, precision, folder):
    block = scorer(Runtime(dtype=torch.bfloat16, fp8=precision == "fp8"))._model.layers[0]
    pretend(card)
    runtime = choose_runtime(precision)
    (folder / "code.py").write_text(generated_code(block, runtime, TOKENS))
    shared = {}
    for name, kernel in load(generated_code(block, runtime, runtime.batch_tokens)).items():
        if name.startswith("triton_"):
            kernel.precompile(warm_cache_only=True)
            shared[name] = max(result.kernel.shared for result in kernel.compile_results)
    return shared


def mend_interpreter():
    """It has no libdevice. It also takes bf16 for integers in a product, and cuts floats off where a card rounds."""
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    plain_dot, plain_cast = builder.create_dot, builder.cast_impl

    def cast(self, source, kind):
        if source.dtype.scalar.is_bf16():
            return plain_cast(self, handle((source.data.astype(np.uint32) << 16).view(np.float32), tl.float32), kind)
        if kind.scalar.is_bf16():
            return handle(torch.tensor(source.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)
        return plain_cast(self, source, kind)

    def patch_tensor(tensor, scope, plain=interpreter._patch_lang_tensor):
        plain(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())  # `int` fails in NumPy 2.4.

    builder.cast_impl, interpreter._patch_lang_tensor = cast, patch_tensor
    builder.create_dot = lambda self, a, b, *rest: plain_dot(self, *(cast(self, x, tl.float32) for x in (a, b)), *rest)
    libdevice.exp, libdevice.rsqrt = lambda x: tl.exp(x), lambda x: tl.rsqrt(x)


def interpret(card, precision, folder):
    mend_interpreter()
    names = load((folder / "code.py").read_text())
    names["empty_strided_cuda"] = lambda size, stride, dtype: torch.empty_strided(size, stride, dtype=dtype)
    names["get_raw_stream"] = lambda _: None
    for name, kernel in names.items():
        if name.startswith("triton_poi"):
            kernel.configs[0].kwargs["XBLOCK"] = 1 << 14  # Fewer, larger blocks take the interpreter less time.
    calls = []

    def backend(graph, inputs):
        return lambda *tensors: calls.append(names["call"](list(tensors))) or calls[-1]

    with (
        patch("torch.compile", partial(torch.compile, backend=backend)),
        patch("torch.cuda._DeviceGuard"),
        patch("torch.cuda.set_device"),
    ):
        found = scorer(Runtime(dtype=torch.bfloat16, compiled=True, batch_tokens=TOKENS)).entropies(*COLUMN)
    exact, narrower = (scorer(Runtime(), replace(SHAPE, window=w)).entropies(*COLUMN) for w in (512, 511))
    errors, slip = np.abs(found.astype(float) - exact), np.abs(narrower.astype(float) - exact)
    return {"calls": len(calls), "mean": errors.mean(), "largest": errors.max(), "window_off_by_one": slip.max()}


if __name__ == "__main__":
    step, card, precision, folder = sys.argv[1:]
    torch.set_num_threads(1)
    print(json.dumps({"compile": compile_, "interpret": interpret}[step](card, precision, Path(folder))))
