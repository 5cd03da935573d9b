"""Generates text from Optimum's merged exports of Whisper or T5, through ONNX Runtime's `run` and through ours."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import wave
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

import tensorkiln
from benchmarks.timing import alternate, median_speedup
from benchmarks.zoo import Inputs

_FILES = ("encoder_model.onnx", "decoder_model_merged.onnx")
_SENTENCES = (
    "The weather is fine today, and we are going to the market.",
    "Please close the door.",
    "She bought three books about the history of the city.",
)
_MOST_TOKENS = 48
_MOST_GROWTH = 1.15
_PAUSE_SECONDS = 0.1


@dataclass(frozen=True)
class Session:
    """`shapes` are those that the model declares for its inputs."""

    shapes: dict[str, list[Any]]
    output_names: list[str]
    run: Callable[[Inputs], Sequence[Any]]

    def __call__(self, offered: Inputs) -> Inputs:
        outputs = self.run({name: offered[name] for name in self.shapes})
        return dict(zip(self.output_names, outputs, strict=True))


@dataclass(frozen=True)
class Request:
    """What the encoder reads, and the tokens that each row of the answer starts with."""

    inputs: Inputs
    prompt: list[int]


def generate(encoder: Session, decoder: Session, request: Request, end: int) -> list[list[int]]:
    """Greedily, and fed as Optimum feeds it: the first step has an empty cache, even for the encoder's keys."""
    encoded = encoder(request.inputs)["last_hidden_state"]
    batch = len(encoded)
    cache = {
        name: np.zeros((batch, shape[1], 0, shape[3]), np.float32)
        for name, shape in decoder.shapes.items()
        if name.startswith("past_key_values")
    }
    context = {"encoder_hidden_states": encoded, "encoder_attention_mask": request.inputs.get("attention_mask")}
    tokens, has_ended, answer = np.tile(request.prompt, (batch, 1)), np.zeros(batch, bool), []
    for step in range(_MOST_TOKENS):
        positions = np.arange(len(request.prompt) + step)[-tokens.shape[1] :]
        state = {"input_ids": tokens, "use_cache_branch": np.array([step > 0]), "cache_position": positions}
        outputs = decoder(context | cache | state)
        # Only the first step gives the encoder's keys and values.
        renewed = [name for name in cache if step == 0 or ".decoder." in name]
        cache |= {name: outputs[name.replace("past_key_values", "present")] for name in renewed}
        tokens = np.where(has_ended, end, outputs["logits"][:, -1].argmax(-1))[:, None]
        answer.append(tokens)
        has_ended = tokens[:, 0] == end
        if has_ended.all():
            break
    return np.hstack(answer).tolist()


def _translation(folder: Path, tokenizer: Tokenizer, sentences: Sequence[str]) -> Request:
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch([f"translate English to German: {sentence}" for sentence in sentences])
    ids, mask = np.array([row.ids for row in rows]), np.array([row.attention_mask for row in rows])
    return Request({"input_ids": ids, "attention_mask": mask}, [tokenizer.token_to_id("<pad>")])


def _transcription(folder: Path, tokenizer: Tokenizer, sentences: Sequence[str]) -> Request:
    from transformers import WhisperFeatureExtractor

    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    sounds = [_speak(sentence, extractor.sampling_rate) for sentence in sentences]
    features = extractor(sounds, sampling_rate=extractor.sampling_rate, return_tensors="np").input_features
    prompt = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>")
    return Request({"input_features": features}, list(map(tokenizer.token_to_id, prompt)))


_TASKS = {"t5": _translation, "whisper": _transcription}


def _speak(sentence: str, rate: int) -> Any:
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", file.name, sentence], check=True)
        with wave.open(file.name) as sound:
            samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 2**15
            places = np.arange(0, len(samples), sound.getframerate() / rate)
    return np.interp(places, np.arange(len(samples)), samples)


def _open_session(model: Path, threads: int) -> Session:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    shapes = {port.name: port.shape for port in session.get_inputs()}
    return Session(shapes, [port.name for port in session.get_outputs()], partial(session.run, None))


def _measure(folder: Path, scratch: Path, threads: int, rounds: int) -> Iterator[tuple[str, bool]]:
    """Each finding, and whether it is good."""
    theirs, ours = [_open_session(folder / file, threads) for file in _FILES], []
    for file, session in zip(_FILES, theirs, strict=True):
        library = scratch / f"{file}.so"
        tensorkiln.compile(folder / file, library)
        ours.append(replace(session, run=tensorkiln.load(library, threads).run))
        growth = _bytes_of(library) / _bytes_of(folder / file)
        yield f"the library is {growth:.3f} times the size of {file}", growth <= _MOST_GROWTH
    config = json.loads((folder / "config.json").read_text())
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for sentences in (_SENTENCES[:1], _SENTENCES):
        request = _TASKS[config["model_type"]](folder, tokenizer, sentences)
        contenders = {
            name: partial(generate, *sessions, request, config["eos_token_id"])
            for name, sessions in {"ours": ours, "theirs": theirs}.items()
        }
        for our, their in zip(contenders["ours"](), contenders["theirs"](), strict=True):
            verdict = "the same tokens" if our == their else f"where ONNX Runtime has {tokenizer.decode(their)!r}"
            yield f"batch {len(sentences)}: {tokenizer.decode(our)!r}, {verdict}", our == their
        if rounds:
            seconds = alternate(contenders, rounds, _PAUSE_SECONDS if threads > 1 else 0)
            speedup = median_speedup(seconds["ours"], seconds["theirs"])
            yield f"batch {len(sentences)}: {speedup:.2f} times as fast as ONNX Runtime", True


def _bytes_of(file: Path) -> int:
    """With the weights that lie beside it."""
    return sum(part.stat().st_size for part in file.parent.glob(f"{file.name}*"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="as optimum-cli export onnx writes them")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7, help="of timing; 0 for none")
    options = parser.parse_args()
    has_failed = False
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as scratch:
            for finding, is_good in _measure(folder, Path(scratch), options.threads, options.rounds):
                print(f"{folder.name}: {finding}{'' if is_good else '  FAILED'}", flush=True)
                has_failed |= not is_good
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
