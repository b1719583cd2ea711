"""Writes testdata/*.pt. Run it from the repository's root with the Python of third_party/locks/ddp.lock."""

import io
import runpy
import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn


class Tiny(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(10))
        self.register_buffer("average", torch.zeros(()))
        self.calls = 0

    def scores(self, images: Tensor) -> Tensor:
        return images.flatten(1)[:, :10] * self.weight


class AlwaysDrops(Tiny):
    def forward(self, images: Tensor) -> Tensor:
        return nn.functional.dropout(self.scores(images))


class CountsCalls(Tiny):
    def forward(self, images: Tensor) -> Tensor:
        self.calls += 1
        return self.scores(images) * self.calls


class ReplacesBuffer(Tiny):
    average: Tensor

    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            self.average = 0.9 * self.average + 0.1 * images.mean()
        return self.scores(images - self.average)


class ReturnsPair(Tiny):
    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.scores(images), images


class HasSpare(Tiny):
    def __init__(self) -> None:
        super().__init__()
        self.spare = nn.Parameter(torch.frombuffer(bytearray(b"NEVER USED, AS IT WAS..."), dtype=torch.float32))

    def forward(self, images: Tensor) -> Tensor:
        return self.scores(images)


def save(name: str, content: object) -> None:
    """Leaves out the debugging records, which name the exporting machine's files."""
    whole = io.BytesIO()
    (torch.jit.save if isinstance(content, nn.Module) else torch.save)(content, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(Path(__file__).parent / f"testdata/{name}.pt", "w") as out:
        for entry in source.namelist():
            if not entry.endswith(".debug_pkl"):
                out.writestr(zipfile.ZipInfo(entry), source.read(entry), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    make_model = runpy.run_path("examples/export_model.py")["make_model"]
    torch.manual_seed(0)
    batch = torch.rand(2, 1, 28, 28)
    save("scripted", torch.jit.script(make_model()))
    save("traced", torch.jit.trace(make_model().eval(), batch))
    save("traced_in_training", torch.jit.trace(make_model(), batch, check_trace=False))
    save("frozen", torch.jit.freeze(torch.jit.script(make_model().eval())))
    save("state_dict", Tiny().state_dict())
    save("always_drops", torch.jit.script(AlwaysDrops()))
    save("counts_calls", torch.jit.script(CountsCalls()))
    save("replaces_buffer", torch.jit.script(ReplacesBuffer()))
    save("has_spare", torch.jit.script(HasSpare()))
    save("returns_pair", torch.jit.script(ReturnsPair()))
    partly_frozen = make_model()
    for layer in (partly_frozen[1], partly_frozen[4]):
        layer.eval()
    save("traced_with_frozen_layers", torch.jit.trace(partly_frozen, batch))
