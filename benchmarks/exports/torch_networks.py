"""Networks as people write them over `torch.nn`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.exports.architecture import HEADS, VOCABULARY, WIDTH


class PackedTagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.tag = nn.Embedding(VOCABULARY, 16), nn.Linear(48, 9)
        self.lstm = nn.LSTM(16, 24, 2, batch_first=True, bidirectional=True)

    def forward(self, words: Tensor, lengths: Tensor) -> Any:
        embedded = self.embed(words)
        # Only TorchScript can export a packed sequence.
        if not torch.jit.is_tracing():
            states = self.lstm(embedded)[0] * (torch.arange(words.shape[1]) < lengths[:, None])[..., None]
        else:
            packed = nn.utils.rnn.pack_padded_sequence(embedded, lengths, batch_first=True, enforce_sorted=False)
            states = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]
        return self.tag(states).log_softmax(-1)


class StreamingGru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru, self.gains = nn.GRU(12, 20, batch_first=True), nn.Linear(20, 12)

    def forward(self, frames: Tensor, state: Tensor) -> Any:
        states, last = self.gru(frames, state[None])
        return frames * self.gains(states).sigmoid(), last.squeeze()


class TextReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1), nn.PReLU(8), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3), nn.ELU()
        )
        self.lstm, self.letters = nn.LSTM(16, 16), nn.Linear(16, 27)

    def forward(self, line: Tensor) -> Any:
        return self.letters(self.lstm(self.features(line).flatten(1, 2).permute(2, 0, 1))[0])


class Translator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.transformer = nn.Transformer(WIDTH, HEADS, 1, 1, 48, batch_first=True, norm_first=True)

    def forward(self, source: Tensor, kept: Tensor, target: Tensor) -> Any:
        future = torch.ones(target.shape[1], target.shape[1], dtype=torch.bool).triu(1)
        return self.transformer(
            self.embed(source),
            self.embed(target),
            tgt_mask=future,
            tgt_is_causal=False,
            src_key_padding_mask=kept == 0,
            memory_key_padding_mask=kept == 0,
        )


class FusableEncoder(nn.Module):
    """BERT as `onnxruntime.transformers` expects it. In today's `transformers` it finds no attention to fuse."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(32, WIDTH)
        self.query, self.key, self.value, self.mixed, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(6))
        self.first, self.second, self.third = (nn.LayerNorm(WIDTH) for _ in range(3))
        self.register_buffer("positions", torch.arange(32)[None])

    def forward(self, words: Tensor, kept: Tensor) -> Any:
        x = self.first(self.words(words) + self.places(self.positions[:, : words.shape[1]]))
        query, key, value = (
            part(x).view(*x.shape[:2], HEADS, WIDTH // HEADS) for part in (self.query, self.key, self.value)
        )
        scores = query.permute(0, 2, 1, 3) @ key.permute(0, 2, 3, 1) / (WIDTH // HEADS) ** 0.5
        weights = (scores + (1.0 - kept.unsqueeze(1).unsqueeze(2).float()) * -10000.0).softmax(-1)
        context = (weights @ value.permute(0, 2, 1, 3)).permute(0, 2, 1, 3).reshape(*x.shape[:2], WIDTH)
        x = self.second(self.mixed(context) + x)
        return self.third(self.down(functional.gelu(self.up(x))) + x)


class VolumeUnet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.Conv3d(1, 6, 3, padding=1), nn.InstanceNorm3d(6, affine=True), nn.LeakyReLU())
        self.below = nn.Sequential(
            nn.MaxPool3d(2), nn.Conv3d(6, 12, 3, padding=1), nn.Mish(), nn.ConvTranspose3d(12, 6, 2, 2)
        )
        self.leave = nn.Conv3d(12, 3, 1)

    def forward(self, volume: Tensor) -> Any:
        skip = self.enter(volume)
        return self.leave(torch.cat([skip, self.below(skip)], 1)).softmax(1)


class DiffusionBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.enter, self.time = nn.Conv2d(4, WIDTH, 4, 4), nn.Linear(16, WIDTH)
        self.first, self.second, self.leave = (
            nn.Sequential(nn.GroupNorm(8, WIDTH), nn.SiLU(), nn.Conv2d(WIDTH, channels, 3, padding=1))
            for channels in (WIDTH, WIDTH, 4)
        )
        self.norm, self.gated, self.back = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 96), nn.Linear(48, WIDTH)
        self.query, self.key, self.value = (nn.Linear(width, WIDTH, bias=False) for width in (WIDTH, 24, 24))

    def forward(self, latents: Tensor, step: Tensor, text: Tensor) -> Any:
        angles = step[:, None] * torch.exp(-torch.arange(8) / 2)
        x = self.enter(latents)
        x = x + self.second(self.first(x) + self.time(torch.cat([angles.sin(), angles.cos()], -1))[:, :, None, None])
        batch, _, height, width = x.shape
        pixels = x.flatten(2).transpose(1, 2)
        parts = self.query(self.norm(pixels)), self.key(text), self.value(text)
        heads = (part.view(batch, -1, HEADS, WIDTH // HEADS).transpose(1, 2) for part in parts)
        pixels = pixels + functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(batch, -1, WIDTH)
        values, gates = self.gated(pixels).chunk(2, -1)
        x = (pixels + self.back(values * functional.gelu(gates))).transpose(1, 2).reshape(batch, WIDTH, height, width)
        return self.leave(functional.interpolate(x, scale_factor=2.0))


class SuperResolution(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            *(nn.ReflectionPad2d(2), nn.Conv2d(3, 16, 5), nn.InstanceNorm2d(16), nn.Hardswish()),
            *(nn.Conv2d(16, 12, 3, padding=2, dilation=2, padding_mode="replicate"), nn.PixelShuffle(2), nn.Tanh()),
        )


class ShuffleUnit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 24, 3, 2), nn.ReLU6(), nn.MaxPool2d(3, 2, ceil_mode=True))
        self.branch = nn.Sequential(nn.Conv2d(12, 12, 3, padding=1, groups=12), nn.BatchNorm2d(12), nn.Hardsigmoid())
        self.head = nn.Sequential(nn.Conv2d(24, 18, 1, groups=3), nn.AvgPool2d(3, 2, 1, count_include_pad=False))

    def forward(self, image: Tensor) -> Any:
        kept, changed = self.stem(image).chunk(2, 1)
        x = torch.cat([kept, self.branch(changed)], 1)
        batch, _, height, width = x.shape
        x = x.view(batch, 2, 12, height, width).transpose(1, 2).reshape(batch, 24, height, width)
        return functional.adaptive_avg_pool2d(self.head(x), 1).squeeze()


class GridDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.BatchNorm2d(16), nn.SiLU())
        self.coarse = nn.Sequential(nn.Conv2d(16, 16, 3, 2, 1), nn.SiLU(), nn.MaxPool2d(5, 1, 2))
        self.head = nn.Conv2d(32, 18, 1)

    def forward(self, image: Tensor) -> Any:
        fine = self.fine(image)
        x = self.head(torch.cat([fine, functional.interpolate(self.coarse(fine), size=fine.shape[2:])], 1))
        batch, _, height, width = x.shape
        boxes = x.view(batch, 2, 9, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        cells = torch.stack(torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij"), -1)
        decoded = boxes.clone()
        decoded[..., :2] = (boxes[..., :2] * 2 - 0.5 + cells) * 8
        decoded[..., 2:4] = (boxes[..., 2:4] * 2) ** 2
        return decoded.reshape(batch, -1, 9), boxes[..., 4].flatten(1).topk(10).values


class RoutedExperts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(WIDTH, 3)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 24), nn.GELU("tanh"), nn.Linear(24, WIDTH)) for _ in range(3)
        )

    def forward(self, states: Tensor) -> Any:
        tokens = states.flatten(0, 1)
        weights, chosen = self.router(tokens).softmax(-1).topk(2)
        mixed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, places = torch.where(chosen == number)
            mixed[rows] += expert(tokens[rows]) * weights[rows, places, None]
        return mixed.view_as(states)


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.history, self.fields = nn.EmbeddingBag(VOCABULARY, 16), nn.Embedding(VOCABULARY, 16)
        self.dense, self.top = nn.Sequential(nn.Linear(13, 16), nn.BatchNorm1d(16), nn.SELU()), nn.Linear(26, 8)

    def forward(self, numbers: Tensor, fields: Tensor, history: Tensor) -> Any:
        dense = self.dense(numbers)
        features = torch.cat([dense[:, None], self.history(history)[:, None], self.fields(fields)], 1)
        rows, columns = zip(*((row, column) for row in range(5) for column in range(row)), strict=True)
        pairs = torch.einsum("bid,bjd->bij", features, features)[:, list(rows), list(columns)]
        return functional.softplus(self.top(torch.cat([dense, pairs], 1)))


class KeywordSpotter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.causal = nn.Sequential(nn.ConstantPad1d((4, 0), 0.0), nn.Conv1d(17, 32, 3, dilation=2), nn.GLU(1))
        self.words = nn.Linear(32, 12)

    def forward(self, sound: Tensor) -> Any:
        spectrum = torch.stft(sound, 32, 16, window=torch.hann_window(32), center=False, return_complex=False)
        x = self.causal(spectrum.square().sum(-1).log1p())
        return self.words(torch.cat([x.mean(-1), x.std(-1)], 1))
