"""A decoder layer with a cache, in the many ways that people write one."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass(frozen=True)
class Design:
    """The default sizes are ragged against every tile."""

    norm: str = "rms"
    rotary: str = "halves"
    weights: str = "float"
    bias: bool = False
    # Norms of each head's query and key, and of each branch's result.
    head_norms: bool = False
    post_norms: bool = False
    # One linear for the queries, keys and values, and one for the gate and its input.
    joined: bool = False
    # Attention and the MLP read the same norm.
    parallel: bool = False
    cache: str = "index_copy"
    cache_type: torch.dtype = torch.float32
    batch: int = 1
    width: int = 96
    heads: int = 3
    kv_heads: int = 1
    head: int = 20
    rotated: int = 20
    inner: int = 160
    context: int = 24


class Linear(nn.Module):
    def __init__(self, design, inputs, outputs):
        super().__init__()
        bits, group = {"float": (0, 0), "w8": (8, inputs), "w4": (4, 32 if inputs % 32 == 0 else inputs)}[
            design.weights
        ]
        self.is_float, half = not bits, 1 << bits >> 1
        if bits:
            shape = (outputs, inputs // group, group)
            self.register_buffer("weight", torch.randint(-half, half, shape, dtype=torch.int8))
            self.register_buffer("scale", (torch.rand(*shape[:2], 1) + 1) / half / inputs**0.5)
        else:
            self.register_buffer("weight", torch.randn(outputs, inputs) / inputs**0.5)
        self.register_buffer("bias", torch.randn(outputs) if design.bias else None)

    def forward(self, x):
        weight = self.weight if self.is_float else (self.weight.float() * self.scale).flatten(1)
        return F.linear(x, weight, self.bias)


def norm_of(design, width):
    norm = nn.LayerNorm(width) if design.norm == "layer" else nn.RMSNorm(width, 1e-6)
    for parameter in norm.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return norm


class Layer(nn.Module):
    def __init__(self, design):
        super().__init__()
        self.design = d = design
        self.sizes = [d.heads * d.head, d.kv_heads * d.head, d.kv_heads * d.head]

        def linears(sizes):
            return nn.ModuleList(Linear(d, d.width, size) for size in ([sum(sizes)] if d.joined else sizes))

        def norms(width, wanted=True):
            return nn.ModuleList(norm_of(d, width) if wanted else nn.Identity() for _ in range(2))

        self.qkv, self.gate_up = linears(self.sizes), linears([d.inner] * 2)
        self.out, self.down = Linear(d, self.sizes[0], d.width), Linear(d, d.inner, d.width)
        self.before, self.after = norms(d.width), norms(d.width, d.post_norms)
        self.head_norms = norms(d.head, d.head_norms)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.randn(d.batch, d.kv_heads, d.context, d.head).to(d.cache_type))

    def forward(self, x, cos, sin, positions, mask):
        d, normed = self.design, self.before[0](x)
        q, k, v = (part.unflatten(-1, (-1, d.head)) for part in self.project(self.qkv, normed, self.sizes))
        q, k = (
            self.rotate(norm(heads).transpose(1, 2), cos, sin)
            for norm, heads in zip(self.head_norms, (q, k), strict=True)
        )
        k, v = self.store(self.keys, k, positions), self.store(self.values, v.transpose(1, 2), positions)
        mixed = F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
        x = x + self.after[0](self.out(mixed.transpose(1, 2).flatten(2)))
        gate, up = self.project(self.gate_up, normed if d.parallel else self.before[1](x), d.inner)
        return x + self.after[1](self.down(F.silu(gate) * up))

    def project(self, linears, x, sizes):
        return linears[0](x).split(sizes, -1) if self.design.joined else [linear(x) for linear in linears]

    def rotate(self, whole, cos, sin):
        d = self.design
        x = whole[..., : d.rotated]
        if d.rotary == "halves":
            first, second = x.chunk(2, -1)
            x = x * torch.cat([cos, cos], -1) + torch.cat([-second, first], -1) * torch.cat([sin, sin], -1)
        elif d.rotary == "products of halves":
            first, second = x.chunk(2, -1)
            x = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
        elif d.rotary == "strides":
            turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
            x = x * cos.repeat_interleave(2, -1) + turned * sin.repeat_interleave(2, -1)
        else:
            even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
            x = torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)
        return torch.cat([x, whole[..., d.rotated :]], -1) if d.rotated < d.head else x

    def store(self, cache, new, positions):
        new = new.to(cache.dtype)
        if self.design.cache == "index_copy":
            cache.index_copy_(2, positions, new)
        elif self.design.cache == "index_put":
            cache[:, :, positions] = new
        else:
            cache.scatter_(2, positions[:, None].expand(new.shape), new)
        return cache.float()


class Decoder(nn.Module):
    def __init__(self, design, layers=1):
        super().__init__()
        self.design, self.layers = design, nn.ModuleList(Layer(design) for _ in range(layers))
        self.register_buffer("angles", torch.randn(design.context, design.rotated // 2))

    def forward(self, x, positions):
        angles, mask = self.angles[positions], torch.arange(self.design.context) <= positions[:, None]
        for layer in self.layers:
            x = layer(x, angles.cos(), angles.sin(), positions, mask)
        return x

    def example(self, tokens, start):
        return torch.randn(self.design.batch, tokens, self.design.width), torch.arange(start, start + tokens)
