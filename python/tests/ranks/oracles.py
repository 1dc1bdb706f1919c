"""Quantised weights as torchao and compressed-tensors make and read them.

Running this file writes records for the C conformance suite: oracles.py PATH
"""

import sys

import torch
import torch.nn.functional as F
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8, unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization import QuantizationArgs
from compressed_tensors.quantization.lifecycle.forward import dequantize, quantize
from compressed_tensors.quantization.utils.helpers import calculate_qparams, generate_gparam
from tessera.torch import Quantized
from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_dtype, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import (
    NVFP4Tensor,
    nvfp4_quantize,
    per_tensor_amax_to_scale,
)
from torchao.quantization.quant_primitives import (
    _choose_scale_float8,
    _dequantize_affine_float8,
    _quantize_affine_float8,
)

E4M3 = torch.float8_e4m3fn
SCHEMES = ["fp8-tensor", "fp8-channel", "fp8-block", "int8-channel", "mxfp8", "mxfp4", "nvfp4"]
VARIANTS = ["fp8-block,block=1x128", "mxfp8,pow2", "mxfp4,pow2", "mxfp4,even", "nvfp4,reciprocal"]
MODES = {"": "FLOOR", "pow2": "RCEIL", "even": "EVEN"}


def fp8(weight, scheme):
    """torchao takes only whole blocks, so edge blocks are padded with zeros."""
    rows, columns = weight.shape
    blocks = {"fp8-tensor": [rows, columns], "fp8-channel": [1, columns], "fp8-block": [128, 128]}
    block = blocks.get(scheme, [1, 128])
    padded = F.pad(weight, (0, -columns % block[1], 0, -rows % block[0]))
    scales = _choose_scale_float8(padded, block)
    values = _quantize_affine_float8(padded, scales)
    numbers = _dequantize_affine_float8(values, scales)[:rows, :columns]
    return Quantized(values[:rows, :columns].contiguous(), scales, scheme), numbers


def int8(weight, scheme):
    args = QuantizationArgs(num_bits=8, type="int", strategy="channel", symmetric=True)
    scales, _ = calculate_qparams(weight.amin(1, True), weight.amax(1, True), args)
    values = quantize(weight, scales, None, args, dtype=torch.int8)
    numbers = dequantize(values, scales, None, args, dtype=torch.float32)
    return Quantized(values, scales, scheme), numbers


def mx(weight, scheme):
    name, _, rule = scheme.partition(",")
    element = E4M3 if name == "mxfp8" else torch.float4_e2m1fn_x2
    scales, values = to_mx(weight, element, 32, ScaleCalculationMode[MODES[rule]])
    numbers = to_dtype(values, scales, element, 32, torch.float32)
    return Quantized(values, scales.view(torch.uint8), scheme), numbers


def nvfp4(weight, scheme, *, two_levels=True):
    top = per_tensor_amax_to_scale(weight.abs().max()) if two_levels else None
    scales, values = nvfp4_quantize(weight, 16, top)
    numbers = NVFP4Tensor(values, scales, 16, torch.float32, top).dequantize(torch.float32)
    return Quantized(values, scales, scheme, top), numbers


def reciprocal_nvfp4(weight, scheme):
    args = QuantizationArgs(
        num_bits=4,
        type="float",
        strategy="tensor_group",
        group_size=16,
        scale_dtype=E4M3,
        zp_dtype=E4M3,
    )
    top, blocks = generate_gparam(weight.min(), weight.max()), weight.unflatten(1, (-1, 16))
    scales, _ = calculate_qparams(blocks.amin(2), blocks.amax(2), args, top)
    values = pack_fp4_to_uint8(quantize(weight, scales, None, args, global_scale=top))
    codes = unpack_fp4_from_uint8(values, *weight.shape, torch.float32)
    numbers = dequantize(codes, scales, None, args, dtype=torch.float32, global_scale=top)
    return Quantized(values, scales.to(E4M3), scheme, top.reshape(())), numbers


def int4(shape, *, symmetric):
    """Random values, in groups of 32."""
    args = QuantizationArgs(num_bits=4, strategy="group", group_size=32, symmetric=symmetric)
    codes = torch.randint(-8, 8, shape, dtype=torch.int8)
    scales = torch.rand(shape[0], shape[1] // 32).bfloat16()
    zeros = None if symmetric else torch.randint(-8, 8, scales.shape, dtype=torch.int8)
    numbers = dequantize(codes, scales.float(), zeros, args, dtype=torch.float32)
    packed = None if symmetric else pack_to_int32(zeros, 4, packed_dim=0).contiguous()
    return Quantized(pack_to_int32(codes, 4), scales, "int4,group=32", None, packed), numbers


def reference(weight, scheme):
    """The Quantized, and the f32 numbers that it stands for. The libraries must be given f32."""
    makers = {"fp8": fp8, "int": int8, "mxf": mx, "nvf": nvfp4}
    make = reciprocal_nvfp4 if scheme == "nvfp4,reciprocal" else makers[scheme[:3]]
    return make(weight.float().contiguous(), scheme)


def random_weight(shape, dtype=torch.bfloat16, seed=0):
    """Rows and columns differ in size, so a maximum over the wrong elements shows."""
    generator = torch.Generator().manual_seed(seed)
    rows, columns = (torch.rand(n, generator=generator).mul(3).exp() for n in shape[-2:])
    return (torch.randn(shape, generator=generator) * rows[:, None] * columns / 500).to(dtype)


def arrays_of(weight):
    parts = [weight] if isinstance(weight, torch.Tensor) else weight
    return [part for part in parts if isinstance(part, torch.Tensor)]


def as_bytes(tensor):
    return tensor.contiguous().flatten().view(torch.uint8)


def write_record(file, source, target, shape):
    forms = [
        str(w.dtype) if isinstance(w, torch.Tensor) else w.scheme + "+" * (len(arrays_of(w)) > 2)
        for w in (source, target)
    ]
    file.write(f"{forms[0]} {forms[1]} {shape[0]} {shape[1]}\n".encode())
    for array in (*arrays_of(source), *arrays_of(target)):
        file.write(as_bytes(array).numpy().tobytes())


def write_records(path):
    with open(path, "wb") as file:
        for seed, scheme in enumerate([*SCHEMES, *SCHEMES, *VARIANTS]):
            shape = [(200, 288), (131, 160), (40, 416)][seed % 3]
            dtype = [torch.bfloat16, torch.float32, torch.bfloat16, torch.float16][seed % 4]
            weight = random_weight(shape, dtype, seed)
            quantized, numbers = reference(weight, scheme)
            write_record(file, weight, quantized, shape)
            write_record(file, quantized, numbers.to(dtype), shape)
        weight = random_weight((50, 96), torch.float32)
        write_record(file, weight, nvfp4(weight, "nvfp4", two_levels=False)[0], weight.shape)
        for symmetric in (True, False):
            write_record(file, *int4((72, 128), symmetric=symmetric), (72, 128))


if __name__ == "__main__":
    write_records(sys.argv[1])
