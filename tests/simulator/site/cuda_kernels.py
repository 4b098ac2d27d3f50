"""The CPU's arithmetic behind torch's CUDA operators, and the faults that a card can have.

Only the innermost kernels are replaced. All that leads to one stays torch's own: tensors, the
allocator, autograd, the profiler, and the choice between cuDNN and a fallback.
"""

import os
import re
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
CPU = torch.device("cpu")
# These allocate, reshape or read a tensor and launch nothing, so the real ones work.
_NO_KERNEL = re.compile(
    r"aten::(empty|as_strided|view|_reshape_alias|set_|resize_|_resize_output|unfold$|is_set_to"
    r"|record_stream|_local_scalar_dense|_efficientzerotensor|_pin_memory|is_pinned)"
)
_CUDNN_NEEDS = 300 << 20
_libraries = []  # A registration ends when its library is collected.


def fault_of(device):
    return os.environ.get(f"CUDA_SIM_FAULT_{device.index}", "")


def on_host(value):
    """Return a CPU tensor that shares a CUDA tensor's memory. Other values pass through."""
    if isinstance(value, torch.device):
        return CPU
    if not isinstance(value, torch.Tensor) or not value.is_cuda:
        return value
    memory = value.untyped_storage()
    if not memory.nbytes():
        return torch.empty(value.shape, dtype=value.dtype)
    shared = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), CPU, memory.nbytes())
    view = torch.empty(0, dtype=value.dtype)
    return view.set_(shared, value.storage_offset(), value.shape, value.stride())


def on_card(value, device):
    """Return a CUDA copy of a CPU tensor. Other values pass through."""
    if not isinstance(value, torch.Tensor):
        return value
    copy = torch.empty_like(value, device=device)
    on_host(copy).copy_(value)
    return copy


def device_of(name, arguments, keywords):
    """Return the card that an operator runs on. As on hardware, its tensors must share it."""
    tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if torch.is_tensor(leaf)]
    cards = [tensor.device for tensor in tensors if tensor.is_cuda]
    on_cpu = [tensor for tensor in tensors if not tensor.is_cuda and tensor.dim()]
    if len(set(cards)) > 1 or (on_cpu and "index" not in name):  # Indices may stay on the CPU.
        raise RuntimeError(f"Expected all tensors to be on the same device in {name}")
    return cards[0] if cards else keywords["device"]


def cuda_kernel(operator):
    """Make a CUDA kernel for an operator out of its CPU kernel, or out of its stand-in."""
    schema = operator._schema
    compute = STAND_INS.get(schema.name, operator)
    output_names = [argument.name for argument in schema.arguments if argument.is_out]
    in_place = schema.returns and schema.returns[0].alias_info

    @torch.no_grad()
    def kernel(*arguments, **keywords):
        device = device_of(schema.name, arguments, keywords)
        host_arguments, host_keywords = tree_map(on_host, (list(arguments), keywords))
        for position, argument in enumerate(host_arguments):
            # The dispatcher hands a number that was wrapped as a tensor back unwrapped.
            if str(schema.arguments[position].type) == "Tensor" and not torch.is_tensor(argument):
                host_arguments[position] = torch.tensor(argument)
        unsized = [name for name in output_names if keywords[name].numel() == 0]
        for name in unsized:
            host_keywords[name] = torch.empty(0, dtype=keywords[name].dtype)

        result = compute(*host_arguments, **host_keywords)
        if schema.name in FAULTS:
            result = FAULTS[schema.name](result, device)

        for name in unsized:
            keywords[name].resize_(host_keywords[name].shape)
            on_host(keywords[name]).copy_(host_keywords[name])
        if output_names:
            outputs = tuple(keywords[name] for name in output_names)
            return outputs if len(outputs) > 1 else outputs[0]
        return arguments[0] if in_place else tree_map(lambda part: on_card(part, device), result)

    return kernel


def in_float32(function):
    """Accumulate half precisions in float32, as a GPU does."""

    def cast(values, dtype):
        return tree_map(lambda value: value.to(dtype) if torch.is_tensor(value) else value, values)

    return lambda *arguments: cast(function(*cast(arguments, torch.float32)), arguments[0].dtype)


def convolution(image, weight, padding, stride, dilation, groups, *tuning):
    return torch.conv2d(image, weight, None, stride, padding, dilation, groups)


def depthwise_convolution(image, weight, size, bias, stride, padding, dilation):
    return torch.conv2d(image, weight, bias, stride, padding, dilation, image.shape[1])


def batch_norm(*arguments):
    workspace = torch.empty(0, dtype=torch.uint8)
    return *aten.native_batch_norm(*arguments), workspace


def batch_norm_backward(image, gradient, weight, *rest):
    *statistics, epsilon, _workspace = rest
    wanted = [True, True, True]
    return aten.native_batch_norm_backward(
        gradient, image, weight, *statistics, True, epsilon, wanted
    )


# For the operators that have no CPU kernel, or none in half precision.
STAND_INS = {
    "aten::cudnn_convolution": in_float32(convolution),
    "aten::_conv_depthwise2d": in_float32(depthwise_convolution),
    "aten::convolution_backward": in_float32(aten.convolution_backward.default),
    "aten::cudnn_batch_norm": batch_norm,
    "aten::cudnn_batch_norm_backward": batch_norm_backward,
    "aten::_cudnn_rnn_flatten_weight": lambda *arguments: torch.empty(0),
}


def faulty_convolution(output, device):
    fault = fault_of(device)
    if fault == "fills up":  # Another job takes the memory after the card was opened.
        os.environ[f"CUDA_SIM_FREE_MIB_{device.index}"] = "1"
    if torch.cuda.mem_get_info(device)[0] < _CUDNN_NEEDS:
        raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED")
    if fault == "wrong values" or fault == f"wrong values in torch {torch.__version__}":
        return output.flip(-1)
    if fault == "rounds like Winograd":
        return output * 1.015
    return output


def faulty_fft(output, device):
    if fault_of(device) == "FFT raises":
        raise RuntimeError("cuFFT error: CUFFT_INTERNAL_ERROR")
    return -output if fault_of(device) == "wrong FFT" else output


FAULTS = {"aten::cudnn_convolution": faulty_convolution, "aten::_fft_r2c": faulty_fft}


def replace_kernels(library, namespace):
    for name in torch._C._dispatch_get_all_op_names():
        if not name.startswith(f"{namespace}::") or _NO_KERNEL.match(name):
            continue
        if name in STAND_INS or torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA"):
            base, _, overload = name.partition("::")[2].partition(".")
            operator = getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")
            library.impl(operator, cuda_kernel(operator), "CUDA", allow_override=True)


def replace_copy(library):
    """Let the real copy enable peer access, and then do what its kernel would have done."""
    real = torch.library.get_kernel("aten::copy_", "CUDA")

    def copy(keys, target, source, non_blocking=False):
        real.call_boxed(keys, target, source, non_blocking)
        on_host(target).copy_(on_host(source))
        between_cards = target.is_cuda and source.is_cuda and target.device != source.device
        if between_cards and fault_of(target.device) == "loses copies":
            on_host(target).zero_()
        return target

    library.impl("copy_", copy, "CUDA", with_keyset=True, allow_override=True)


def replace_lstm(library):
    """Replace it whole, since it asks the real cuDNN for a handle before it reaches a kernel."""
    operator = aten.lstm.input
    library.impl(operator, cuda_kernel(operator), "AutogradCUDA", allow_override=True)


def replace_compiled_kernels():
    """Let the real NVRTC compile a kernel, and then evaluate its one expression in Python."""
    compile_and_launch = torch._C._cuda_jiterator_compile_and_launch_kernel

    def run(source, name, by_reference, output_count, tensors, constants):
        output = compile_and_launch(source, name, by_reference, output_count, tensors, constants)
        parameters = re.findall(r"\bT (\w+)[,)]", source)
        expression = re.search(r"return (.+?);", source)[1]
        values = dict(zip(parameters, map(on_host, tensors), strict=True))
        on_host(output).copy_(eval(expression, values))
        return output

    torch._C._cuda_jiterator_compile_and_launch_kernel = run


def install(package):
    namespace = "aten" if package == "torch" else package
    library = torch.library.Library(namespace, "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of every kernel that is overridden.
        replace_kernels(library, namespace)
        if package == "torch":
            replace_copy(library)
            replace_lstm(library)
            replace_compiled_kernels()
            torch.backends.cudnn.enabled = not os.environ.get("CUDA_SIM_CUDNN_OFF")
