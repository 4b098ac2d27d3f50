"""Prove that the torch in this Python works, on every GPU that it can see.

Copy this file anywhere and run `python probe.py`. It needs Python 3.7, torch 1.7 and nothing else.
It exits 5 when a check failed, and otherwise 0. A busy GPU is skipped, and so is an optional check
that raises an error; the `problem` of such a check tells it from one that does not apply.

The checks run in a child process, which is started again after a crash or a hang, so that either
becomes the failure of one named check.

The file has four parts, and each uses only those before it. Cloud-init user data has room for the
first alone.

1. The essential checks, and the verdict.
2. The other checks.
3. The worker, which runs the checks in the child process.
4. The supervisor, which starts workers and makes the report, and the command line.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.machinery
import importlib.util
import json
import math
import os
import platform
import queue
import re
import runpy
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import warnings
from functools import partial
from pathlib import Path
from typing import IO, Any, Callable, Iterator, NoReturn

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
# Decisions rest on a check's id. Its name is only shown.
OPEN, PRODUCT, CONVOLUTION, INSPECTION = "open", "product", "float32", "inspection"
GPU_ONLY = ("float16", "bfloat16", "compilation", "copy")
# Many programs never use these, so an error in one is a warning. Wrong values still fail.
OPTIONAL = (*GPU_ONLY, "LSTM", "FFT", "DataLoader", "load")
# The largest error allowed on a GPU, relative to the largest value. A Winograd convolution with
# TF32 or float16 products errs by up to 0.015; a wrong kernel is off by about 1.
TOLERANCE = {"float32": 0.05, "float16": 0.1, "bfloat16": 0.2}
# With less free memory than this, cuDNN and cuBLAS fail to start, in words that blame the build.
ROOM_MIB = 512
# What the profiler calls the convolution of each vendor's library.
BACKENDS = {
    "cuDNN": "cudnn_convolution",
    "MIOpen": "miopen_convolution",
    "MPS": "mps_convolution",
    "oneDNN": "convolution_overrideable",
}

torch: Any = None


# First part: the essential checks, and the verdict.


class CheckError(Exception):
    """A check ran, and did not pass."""

    problem = "error"


class WrongValuesError(CheckError):
    """A computation gave a wrong result without any error."""

    problem = "wrong"


class MachineError(CheckError):
    """The hardware or the driver is at fault, whatever is installed."""

    problem = "machine"


class NotApplicableError(Exception):
    """A check has nothing to check here."""


def import_torch() -> str:
    global torch
    torch = importlib.import_module("torch")
    return f"torch {torch.__version__}"


def find_gpus(kind: str, expected: int, ignored: list[str]) -> str:
    """Start the driver and count the GPUs, without using any of them."""
    if kind == "cuda":
        torch.cuda.init()
    found = len(gpu_devices(kind, ignored))
    if not found:
        raise CheckError("torch sees no GPU")
    if found < expected:
        raise MachineError(f"torch sees {found} GPUs, and should see {expected}")
    return f"torch sees {found}"


def gpu_devices(kind: str, ignored: list[str]) -> list[str]:
    """List the GPUs, except those that `ignored` names by device or by AMD target."""
    if kind == "mps":
        return ["mps"]
    devices = [f"{kind}:{index}" for index in range(getattr(torch, kind).device_count())]
    return [device for device in devices if device not in ignored and gfx(device) not in ignored]


def properties(device: str) -> Any:
    kind, index = device.split(":")
    return getattr(torch, kind).get_device_properties(int(index))


def gfx(device: str) -> str:
    name = str(getattr(properties(device), "gcnArchName", ""))
    return name.split(":")[0] if name.startswith("gfx") else ""


def open_gpu(device: str) -> str:
    """Run a kernel, since `is_available()` and `device_count()` can answer from NVML alone."""
    if device == "mps" and not torch.backends.mps.is_available():
        raise CheckError("MPS is not available")
    claim(device)
    if torch.ones(8, device=device).mul(2).sum().item() != 16:
        raise WrongValuesError("a sum is wrong")
    return "Apple GPU" if device == "mps" else f"{properties(device).name} {gfx(device)}".strip()


def claim(device: str) -> None:
    """Take `ROOM_MIB` and give it back. Asking would undercount on an integrated GPU."""
    torch.empty(ROOM_MIB << 20, dtype=torch.uint8, device=device)
    if device != "mps":
        getattr(torch, device.split(":")[0]).empty_cache()


def why_busy(device: str) -> str:
    """Say why a GPU cannot be used just now. The answer is empty if it can, or if it is broken."""
    try:
        claim(device)
    except Exception as error:
        said = re.split(r"\n|\. ", str(error))[0]
        if "busy or unavailable" in said:
            return f"another process holds it ({said})"
        full = "out of memory" in said
        # torch asks NVML for the text of that error, and raises another if NVML does not answer.
        with contextlib.suppress(Exception):
            full = full or torch.cuda.mem_get_info(torch.device(device).index)[0] < ROOM_MIB << 20
        if full:
            return f"it has less than {ROOM_MIB} MiB free ({said})"
    return ""


def attempt(check_id: str, device: str, run: Callable[[], str]) -> dict[str, Any]:
    """Run one check, and return its result."""
    result = {"id": check_id, "device": device, "status": PASSED, "detail": "", "problem": None}
    try:
        if ":" in device:  # Else pinned memory, for one, would open GPU 0.
            getattr(torch, device.split(":")[0]).set_device(device)
        return dict(result, detail=run())
    except NotApplicableError as reason:
        return dict(result, status=SKIPPED, detail=str(reason))
    except CheckError as error:
        problem, detail = error.problem, str(error)
    except (Exception, SystemExit) as error:
        problem, detail = "error", f"{type(error).__name__}: {error}".strip()
    if problem == "error" and (":" in device or device == "mps"):
        busy = why_busy(device)
        if busy:
            return dict(result, status=SKIPPED, detail=busy, problem="busy")
    if len(detail) > 1000:  # A compiler quotes the whole source, and gives the cause last.
        detail = f"{detail[:300]}\n...\n{detail[-700:]}"
    status = SKIPPED if problem == "error" and check_id.split()[0] in OPTIONAL else FAILED
    return dict(result, status=status, detail=detail, problem=problem)


def verdict_of(checks: list[dict[str, Any]]) -> str:
    """Return the verdict on these results, be they the probe's, an image's or `verify`'s."""
    passed = [check for check in checks if check["status"] == PASSED]
    convolved = {check["device"] for check in passed if check["id"] == CONVOLUTION}
    if not convolved or any(check["status"] == FAILED for check in checks):
        return "failed"
    if convolved != {"cpu"}:
        return "gpu-verified"
    return "inspected" if any(check["id"] == INSPECTION for check in passed) else "cpu-verified"


def backend_of(device: str) -> str | None:
    if device.startswith("cuda"):
        return "MIOpen" if getattr(torch.version, "hip", None) else "cuDNN"
    return {"mps": "MPS", "xpu": "oneDNN"}.get(device[:3])


def torch_release() -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2])


def noise(*shape: int) -> Any:
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def compare(what: str, actual: Any, expected: Any, dtype: str = "float32") -> float:
    limit = TOLERANCE[dtype] / (10 if actual.device.type == "cpu" else 1)
    actual, expected = actual.detach().cpu().double(), expected.detach().double()
    if actual.shape != expected.shape:
        shapes = f"{tuple(actual.shape)}, not {tuple(expected.shape)}"
        raise WrongValuesError(f"{what} has shape {shapes}")
    error = float((actual - expected).abs().max() / expected.abs().max())
    if not error <= limit:  # Written so that NaN fails.
        raise WrongValuesError(f"{what} differs from the CPU's reference by {error:.2g}")
    return error


def require_dtype(device: str, dtype: str) -> None:
    backend = backend_of(device)
    if backend == "cuDNN":
        needed = {"float16": (5, 3), "bfloat16": (8, 0)}.get(dtype, (0, 0))
        if torch.cuda.get_device_capability(device) < needed:
            raise NotApplicableError(f"this card has no {dtype}")
        if dtype == "bfloat16" and os.environ.get("TORCH_CUDNN_V8_API_DISABLED") == "1":
            raise NotApplicableError("TORCH_CUDNN_V8_API_DISABLED keeps bfloat16 from cuDNN")
    if dtype == "bfloat16" and backend:
        if torch_release() < (2, 0):
            raise NotApplicableError(f"torch before 2.0 does not give bfloat16 to {backend}")
        try:
            torch.zeros(1, device=device, dtype=torch.bfloat16)
        except TypeError as error:
            raise NotApplicableError(str(error)) from error


def profiler() -> Any:
    """Return a profiler of operators alone. From torch 1.10 the usual one starts a GPU tracer."""
    try:
        return importlib.import_module("torch.autograd.profiler_legacy").profile()
    except ImportError:
        return torch.autograd.profiler.profile()


def convolution(device: str, dtype: str) -> str:
    """Compare forward and backward with float64 on the CPU, which takes another code path."""
    require_dtype(device, dtype)
    precision = getattr(torch, dtype)
    tensors = [noise(*s).to(precision) for s in ((4, 16, 24, 24), (32, 16, 3, 3), (4, 32, 24, 24))]

    def run(*inputs: Any) -> tuple[Any, Any, Any]:
        image, weight = (tensor.clone().requires_grad_() for tensor in inputs[:2])
        output = torch.nn.functional.conv2d(image, weight, padding=1)
        output.backward(inputs[2])
        return output, image.grad, weight.grad

    expected = run(*(tensor.double() for tensor in tensors))
    moved = [tensor.to(device) for tensor in tensors]
    with profiler() as profile:
        actual = run(*moved)
    names = ("the output", "the input's gradient", "the weight's gradient")
    error = max(compare(*triple, dtype) for triple in zip(names, actual, expected))
    operators = sorted({event.name for event in profile.function_events if "conv" in event.name})
    backend = backend_of(device)
    if backend and not any(BACKENDS[backend] in operator for operator in operators):
        raise CheckError(f"{backend} did not do the work; torch ran {', '.join(operators)}")
    if backend == "cuDNN":  # This entry point has no fallback.
        direct = torch.cudnn_convolution(*moved[:2], (1, 1), (1, 1), (1, 1), 1, False, False, False)
        compare("cuDNN's output", direct, expected[0], dtype)
    how = f"through {backend}" if backend else "on the CPU"
    return f"forward and backward {how}, error {error:.0e}"


def matrix_product(device: str) -> str:
    left, right, bias = noise(96, 64), noise(64, 80), noise(80)
    expected = (left.double()[:, :, None] * right.double()[None]).sum(1)
    left, right = left.to(device), right.to(device)
    compare("the product with a bias", torch.addmm(bias.to(device), left, right), expected + bias)
    return f"error {compare('the product', left @ right, expected):.0e}"


def smoke_test(script: str, source: str | None, device: str) -> str:
    try:
        names = runpy.run_path(script, {"device": device, "source": source}, "__smoke__")
    except NotImplementedError as error:
        # Only the script's own word skips it. torch raises this too, for a missing kernel.
        frame = error.__traceback__
        while frame and frame.tb_next:
            frame = frame.tb_next
        if frame and frame.tb_frame.f_code.co_filename == script and is_raise(frame):
            raise NotApplicableError(str(error)) from error
        raise
    return str(names.get("result", "ran"))


def is_raise(frame: Any) -> bool:
    import dis

    return bool(dis.opname[frame.tb_frame.f_code.co_code[frame.tb_lasti]] == "RAISE_VARARGS")


# Second part: the other checks.

IMPORT, CUDNN, COPY, SMOKE = "import", "cudnn", "copy", "smoke"
LOAD = "load"  # The package's name follows.
START, BETWEEN = "start", "between"  # Where a process can die outside any check.
NAMES = {
    START: "start Python",
    BETWEEN: "between checks",
    IMPORT: "import torch",
    CUDNN: "load cuDNN",
    OPEN: "open GPU",
    PRODUCT: "matrix product",
    **{dtype: f"convolution {dtype}" for dtype in TOLERANCE},
    "LSTM": "LSTM",
    "FFT": "FFT",
    "compilation": "runtime compilation",
    "nms": "torchvision NMS",
    "numpy": "NumPy round trip",
    "DataLoader": "DataLoader",
    COPY: "copy between GPUs",
    "extensions": "import extensions",
}


def load_cudnn(facts: dict[str, Any]) -> str:
    """Have torch compare the cuDNN that loads with its own, which a convolution does not."""
    if not torch.backends.cudnn.is_available():
        raise NotApplicableError("this build has no cuDNN")
    facts["cudnn"] = torch._C._cudnn.getVersionInt()
    return f"torch accepts version {torch.backends.cudnn.version()}"


def recurrent(device: str) -> str:
    """Run an LSTM, which cuDNN keeps in a library that convolutions do not load."""
    if device != "cpu" and not device.startswith("cuda"):
        raise NotApplicableError("this is a check of cuDNN and MIOpen")
    torch.manual_seed(0)
    network, steps = torch.nn.LSTM(8, 16), noise(5, 4, 8)
    expected, _ = network.double()(steps.double())
    actual, _ = network.float().to(device)(steps.to(device))
    return f"error {compare('the output', actual, expected):.0e}"


def fft(device: str) -> str:
    transforms = importlib.import_module("torch.fft")
    wave = noise(8, 64)
    steps = torch.arange(64, dtype=torch.float64)
    angles = -2 * math.pi / 64 * steps[:, None] * steps[None, :33]
    expected = torch.stack([wave.double() @ angles.cos(), wave.double() @ angles.sin()], -1)
    try:
        actual = torch.view_as_real(transforms.rfft(wave.to(device)))
    except (RuntimeError, TypeError) as error:  # MPS had no complex type before torch 2.3.
        if "not compiled with MKL" in str(error) or lacks_operator(device, error):
            raise NotApplicableError(f"this build has no FFT on {device}") from error
        raise
    return f"error {compare('the transform', actual, expected):.0e}"


def lacks_operator(device: str, error: Exception) -> bool:
    """Return whether MPS or XPU has not gained the operator yet. CUDA has them all."""
    unsupported = isinstance(error, NotImplementedError) or "support" in str(error)
    return device.startswith(("mps", "xpu")) and unsupported


def runtime_compilation(device: str) -> str:
    if not device.startswith("cuda"):
        raise NotApplicableError("only CUDA and ROCm compile kernels at run time")
    left, right = noise(1024), noise(1024).flip(0)
    arguments = left.to(device), right.to(device)
    if torch_release() >= (1, 13):
        jiterator = importlib.import_module("torch.cuda.jiterator")
        source = "template <typename T> T probe(T a, T b) { return a * b + a; }"
        actual = jiterator._create_jit_fn(source)(*arguments)
    else:
        unit = torch.jit.CompilationUnit("def probe(a, b):\n    return a * b + a\n")
        for _ in range(4):  # TorchScript profiles a function before it fuses it.
            actual = unit.probe(*arguments)
        if not re.search(
            "TensorExprGroup|FusionGroup", str(torch.jit.last_executed_optimized_graph())
        ):
            raise NotApplicableError("TorchScript compiled no kernel")
    compare("the compiled kernel's output", actual, left * right + left)
    return "a kernel compiled by " + ("hipRTC" if backend_of(device) == "MIOpen" else "NVRTC")


def optional(name: str) -> Any:
    if importlib.util.find_spec(name) is None:
        raise NotApplicableError(f"{name} is not installed")
    return importlib.import_module(name)


def nms(device: str) -> str:
    torchvision = optional("torchvision")
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], device=device)
    try:
        kept = torchvision.ops.nms(
            boxes, torch.tensor([0.8, 0.9, 0.7], device=device), 0.5
        ).tolist()
    except RuntimeError as error:
        if lacks_operator(device, error):
            raise NotApplicableError(f"this torchvision has no NMS on {device}") from error
        raise
    if kept != [1, 2]:
        raise WrongValuesError(f"it kept boxes {kept}, not [1, 2]")
    return f"torchvision {torchvision.__version__}"


def numpy_round_trip(device: str) -> str:
    numpy = optional("numpy")
    array = numpy.arange(6, dtype="float32")
    if (torch.from_numpy(array).to(device) * 2).cpu().numpy().tolist() != (array * 2).tolist():
        raise WrongValuesError("the values changed on the way")
    return f"NumPy {numpy.__version__}"


def data_loader(device: str) -> str:
    if sys.platform == "linux":  # A worker that cannot open its socket hangs the loader.
        try:
            importlib.import_module("multiprocessing.connection").Listener().close()
        except OSError as error:
            where = tempfile.gettempdir()
            raise CheckError(
                f"workers cannot open a socket in {where} ({error}); set a shorter TMPDIR"
            ) from error
    data = importlib.import_module("torch.utils.data")
    rows = noise(32, 3, 16, 16)
    loader = data.DataLoader(
        data.TensorDataset(rows), batch_size=8, num_workers=2, pin_memory=device.startswith("cuda")
    )
    compare("the data", torch.cat([batch.to(device) for (batch,) in loader]), rows)
    return "2 workers"


def copy_between(devices: list[str]) -> str:
    """Copy round a ring, since a GPU can have only 8 peers. A bad IOMMU corrupts such copies."""
    if len(devices) < 2:
        raise NotApplicableError("there is one GPU to use")
    values = noise(256, 1024)
    for source, target in zip(devices, devices[1:] + devices[:1]):
        try:
            copied = values.to(source).to(target).cpu()
        except RuntimeError as error:  # torch may open GPU 0, even for a copy between two others.
            if re.search("out of memory|busy or unavailable", str(error)):
                raise NotApplicableError("the copy needs a GPU that is busy") from error
            raise
        if not torch.equal(copied, values):
            raise MachineError(f"a copy from {source} to {target} changed the values")
    return f"round a ring of {len(devices)}"


def import_modules(names: list[str]) -> str:
    for name in names:
        importlib.import_module(name)
    return ", ".join(names)


def load_compiled(package: str, libraries: list[str]) -> str:
    """Import a package, and load the first of its libraries unless it has loaded one itself.

    Loading them all could abort: those for the CPU and for CUDA often define the same operators.
    """
    paths = [Path(sysconfig.get_path("platlib"), library).resolve() for library in libraries]
    is_one_choice = False
    try:
        importlib.import_module(package)
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        files = [*(str(module.get("__file__")) for module in modules), *torch.ops.loaded_libraries]
        loaded = {Path(file).resolve() for file in files if not file.endswith(".py")}
        used = [path for path in paths if path in loaded]
        if not used:
            is_one_choice = len(paths) > 1  # Such as one for each release of FFmpeg.
            torch.ops.load_library(str(paths[0]))
    except (ImportError, OSError) as error:
        cause = error.__cause__ or error  # torch hides the loader's words behind its own.
        if "libcuda.so" in str(cause):
            raise NotApplicableError("it needs a GPU's driver") from error
        if is_one_choice and "cannot open shared object" in str(cause):
            raise NotApplicableError("it chooses among its libraries when it is used") from error
        raise CheckError(f"{type(cause).__name__}: {cause}") from error
    return (used or paths)[0].name


def import_from(checkout: str) -> None:
    """Put a checkout on the path, and from now on write bytecode only inside the environment."""
    sys.path.insert(0, checkout)
    loader: Any = importlib.machinery.SourceFileLoader
    write, inside = loader.set_data, sysconfig.get_path("platlib")
    loader.set_data = lambda self, path, *rest, **named: (
        write(self, path, *rest, **named) if path.startswith(inside) else None
    )


# Third part: the worker. It sends a line of JSON before each check, and one after it.


def device_checks(device: str) -> dict[str, Callable[[], str]]:
    checks: dict[str, Callable[[], str]] = {
        PRODUCT: partial(matrix_product, device),
        **{dtype: partial(convolution, device, dtype) for dtype in TOLERANCE},
        "LSTM": partial(recurrent, device),
        "FFT": partial(fft, device),
        "compilation": partial(runtime_compilation, device),
        "nms": partial(nms, device),
        "numpy": partial(numpy_round_trip, device),
        "DataLoader": partial(data_loader, device),
    }
    return {key: run for key, run in checks.items() if device != "cpu" or key not in GPU_ONLY}


def loaded_libraries() -> list[str]:
    if sys.platform == "win32":
        import ctypes

        handles = (ctypes.c_void_p * 4096)()
        size, name = ctypes.c_ulong(), ctypes.create_unicode_buffer(1024)
        kernel = ctypes.windll.kernel32
        kernel.K32EnumProcessModules(
            ctypes.c_void_p(-1), handles, ctypes.sizeof(handles), ctypes.byref(size)
        )
        paths = []
        for handle in filter(None, handles):
            if kernel.GetModuleFileNameW(ctypes.c_void_p(handle), name, len(name)):
                paths.append(name.value)
    else:
        maps = Path("/proc/self/maps")
        text = os.fsdecode(maps.read_bytes()) if maps.exists() else ""
        paths = [line.split(None, 5)[-1] for line in text.splitlines()]
    return sorted({p for p in paths if re.match("(lib)?(cudnn|cublas|MIOpen)", Path(p).name)})


def torch_facts() -> dict[str, Any]:
    getters: dict[str, Callable[[], Any]] = {
        "torch": lambda: str(torch.__version__),
        "torch_folder": lambda: str(Path(torch.__file__).parent),
        "cuda": lambda: torch.version.cuda,
        "hip": lambda: torch.version.hip,
        "targets": lambda: torch._C._cuda_getArchFlags().split(),
    }
    facts = {}
    for name, getter in getters.items():
        with contextlib.suppress(Exception):  # Not every build has every fact.
            facts[name] = getter()
    return facts


class Worker:
    """A process that runs the checks that have no result yet, and reports on each."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.done: dict[tuple[str, str], dict[str, Any]] = {
            (check_id, device): {"status": status, "problem": problem}
            for check_id, device, status, problem in json.loads(options.worker)
        }
        # Anything that a library prints goes to standard error, and so stays out of the reports.
        self.channel = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def send(self, **message: Any) -> None:
        self.channel.write(f"\n{json.dumps(message)}\n")
        self.channel.flush()

    def start_again(self, **message: Any) -> NoReturn:
        self.send(facts={"libraries": loaded_libraries()}, again=True, **message)
        os._exit(0)

    def check(self, check_id: str, device: str, run: Callable[[], str]) -> dict[str, Any]:
        """Return a check's result, and run it first unless an earlier process did."""
        if (check_id, device) in self.done and check_id != IMPORT:
            return self.done[check_id, device]
        self.send(start=[check_id, device])
        result = attempt(check_id, device, run)
        self.send(result=result)
        # After an error in a kernel every later call can fail too, so go on in a fresh process.
        if check_id == OPEN:
            spoilt = result["status"] == FAILED and ":" in device
        else:
            used_gpu = device != "cpu" and check_id != CUDNN
            spoilt = used_gpu and result["problem"] in ("error", "busy")
        if spoilt:
            self.start_again()
        return result

    def run(self) -> None:
        options = self.options
        warnings.simplefilter("ignore")
        os.environ["USE_PYTORCH_KERNEL_CACHE"] = "0"  # Else NVRTC would be needed only once.
        if options.device == "cpu":
            os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # Windows would drop an empty value.
        if self.check(IMPORT, "cpu", import_torch)["status"] != PASSED:
            return
        facts = torch_facts()
        self.send(facts=facts)
        if not any(check_id == CUDNN for check_id, _ in self.done):
            self.check(CUDNN, options.device, partial(load_cudnn, facts))
            self.send(facts=facts)
        if options.device == "cpu":
            self.check_device("cpu")
            devices = ["cpu"]
        else:
            devices = self.check_gpus()
        if not devices:  # In a process that cannot see the GPUs, so that nothing trips on them.
            self.start_again(device="cpu")
        if options.module:
            self.check("extensions", "cpu", partial(import_modules, options.module))
        packages: dict[str, list[str]] = {}
        for library in options.library:
            packages.setdefault(Path(library).parts[0].partition(".")[0], []).append(library)
        for package, libraries in packages.items():
            self.check(f"{LOAD} {package}", "cpu", partial(load_compiled, package, libraries))
        if options.smoke:
            if options.source:
                import_from(options.source)
            smoke = partial(smoke_test, options.smoke, options.source, devices[0])
            self.check(SMOKE, devices[0], smoke)
        self.send(facts={"libraries": loaded_libraries()})

    def check_gpus(self) -> list[str]:
        """Check each GPU by itself, and return those that opened and were never busy."""
        kind, ignored = self.options.device, self.options.ignore
        find = partial(find_gpus, kind, self.options.gpus, ignored)
        if kind != "mps" and self.check(OPEN, kind, find)["status"] != PASSED:
            return []
        busy = {device for (_, device), result in self.done.items() if result["problem"] == "busy"}
        gpus = []
        for device in gpu_devices(kind, ignored):
            opened = self.check(OPEN, device, partial(open_gpu, device))["status"] == PASSED
            if opened and device not in busy:
                self.check_device(device)
                gpus.append(device)
        if gpus:
            self.check(COPY, kind, partial(copy_between, gpus))
        return gpus

    def check_device(self, device: str) -> None:
        for check_id, run in device_checks(device).items():
            self.check(check_id, device, run)


# Fourth part: the supervisor, and the command line.


def read_lines(stream: IO[bytes], lines: queue.Queue[bytes | None]) -> None:
    for line in stream:
        lines.put(line)
    lines.put(None)


def messages(child: Any, time_limit: float) -> Iterator[dict[str, Any]]:
    """Yield the child's messages until it ends. Its own children may hold the pipe open."""
    lines: queue.Queue[bytes | None] = queue.Queue()
    threading.Thread(target=read_lines, args=(child.stdout, lines), daemon=True).start()
    silence = 0.0
    while silence < time_limit:
        ended = child.poll() is not None
        try:
            line = lines.get(timeout=0.2)
        except queue.Empty:
            if ended:
                return
            silence += 0.2
            continue
        if line is None:
            return
        silence = 0
        if line.startswith(b'{"'):
            yield json.loads(line)
    raise TimeoutError


def cause_of_death(child: Any, log: IO[bytes]) -> str:
    status = child.wait()
    names = {number.value: number.name for number in signal.Signals}
    log.seek(max(0, log.seek(0, os.SEEK_END) - 600))
    said = " ".join(log.read().decode(errors="replace").strip().splitlines()[-2:])
    return f"crashed ({names.get(-status, f'exit status {status}')}) {said}".strip()


def name_of(check_id: str, options: argparse.Namespace) -> str:
    return str(options.smoke_name) if check_id == SMOKE else NAMES.get(check_id, check_id)


def run_worker(
    options: argparse.Namespace,
    results: dict[tuple[str, str], dict[str, Any]],
    facts: dict[str, Any],
) -> bool:
    """Add one worker's results, and say whether another is needed."""
    done = json.dumps([[*key, r["status"], r["problem"]] for key, r in results.items()])
    command = [sys.executable, __file__, *sys.argv[1:]]
    command += ["--device", options.device, "--worker", done]
    check_id, device = START, "cpu"
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        try:
            for message in messages(child, options.time_limit):
                if "start" in message:
                    check_id, device = message["start"]
                    print(f"{name_of(check_id, options)} on {device}", file=sys.stderr, flush=True)
                elif "result" in message:
                    results[check_id, device] = message["result"]
                    check_id, device = BETWEEN, "cpu"
                facts.update(message.get("facts", {}))
                options.device = message.get("device", options.device)
                if "finished" in message or "again" in message:
                    return "again" in message
            problem, fate = "crash", cause_of_death(child, log)
        except TimeoutError:
            problem, fate = "hang", f"hung for {options.time_limit:g} s"
        finally:
            child.kill()
            # An exclusive GPU is free only once it has gone. One stuck in the driver never goes.
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(10)
    outcome = {"status": FAILED, "detail": fate, "problem": problem}
    results[check_id, device] = {"id": check_id, "device": device, **outcome}
    return check_id not in (START, BETWEEN, IMPORT)


def blame_hardware(checks: list[dict[str, Any]]) -> None:
    """Mark as the machine's a failed copy, and a failure that a GPU's twin does not share."""
    passed = [check for check in checks if check["status"] == PASSED]
    models = {check["device"]: check["detail"] for check in passed if check["id"] == OPEN}
    proven = {(c["id"], models[c["device"]]) for c in passed if c["device"] in models}
    for check in checks:
        twin_passed = (check["id"], models.get(check["device"])) in proven
        if check["status"] == FAILED and (twin_passed or check["id"] == COPY):
            check["problem"] = "machine"


def supervise(options: argparse.Namespace) -> dict[str, Any]:
    """Start workers until every check has a result, and return the report."""
    results: dict[tuple[str, str], dict[str, Any]] = {}
    facts: dict[str, Any] = {
        "python": ".".join(map(str, sys.version_info[:3])),
        "site_packages": sysconfig.get_path("platlib"),
        "prefix": sys.prefix,
        "path": sys.path,
        "libdir": sysconfig.get_config_var("LIBDIR"),
        "machine": platform.machine(),
    }
    kind = options.device
    while run_worker(options, results, facts):
        pass
    checks = list(results.values())
    blame_hardware(checks)
    if not any(check["id"] == CONVOLUTION and check["device"] != "cpu" for check in checks):
        why = "no GPU is in use" if kind == "cpu" else "the GPU could not be opened"
        if {c["problem"] for c in checks if c["problem"] and c["device"] != "cpu"} == {"busy"}:
            why = "no GPU is free"
            if kind != "mps":
                results[OPEN, kind].update(status=SKIPPED, detail=why)
        skipped = {"device": "gpu", "status": SKIPPED, "detail": why, "problem": None}
        checks += [{"id": check_id, **skipped} for check_id in (CONVOLUTION, *GPU_ONLY)]
    checks = [{"name": name_of(check["id"], options), **check} for check in checks]
    return {"schema": 1, "verdict": verdict_of(checks), "checks": checks, "facts": facts}


def default_device() -> str:
    """Choose by the hardware and not by torch, so that a GPU which torch cannot use fails."""
    if sys.platform == "darwin":
        return "mps" if os.uname().machine == "arm64" else "cpu"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "cpu"
    windows = Path(os.environ.get("SYSTEMROOT", "/"), "System32", "nvcuda.dll")
    signs = ("/dev/nvidiactl", "/dev/kfd", "/dev/nvmap", "/usr/lib/wsl/lib/libcuda.so.1", windows)
    if any(Path(sign).exists() for sign in signs):
        return "cuda"
    import ctypes

    with contextlib.suppress(OSError, AttributeError):
        nvml, count = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_uint()
        status = nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        if count.value or status not in (0, 9):  # 9: the kernel module is not loaded.
            return "cuda"
    return "cpu"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0] if __doc__ else None)
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda", "mps", "xpu"), help="default: the GPU, if there is one")
    add("--gpus", type=int, default=1, help="how many GPUs torch must see")
    add("--ignore", action="append", default=[], help="a GPU to leave out: cuda:1, or gfx1036")
    add("--time-limit", type=float, default=300, help="seconds for each check")
    add("--module", action="append", default=[], help="a module that must import after torch")
    add("--library", action="append", default=[], help="one in site-packages that links to torch")
    add("--smoke", help="a script to run last, with the globals `device` and `source`")
    add("--smoke-name", default="smoke test")
    add("--source", help="a checkout for the script to import from")
    add("--json", action="store_true")
    add("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        here = Path(__file__).resolve().parent  # Its neighbours must not shadow any package.
        sys.path[:] = [path for path in sys.path if Path(path).resolve() != here]
        worker = Worker(options)
        worker.run()
        worker.send(finished=True)
        return 0
    options.device = options.device or default_device()
    report = supervise(options)
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        for check in report["checks"]:
            print("{status:8}{device:8}{name}: {detail}".format(**check))
        for library in report["facts"].get("libraries", ()):
            print(f"loaded  {library}")
        print(report["verdict"])
    return 5 if report["verdict"] == "failed" else 0


if __name__ == "__main__":
    sys.exit(main())
