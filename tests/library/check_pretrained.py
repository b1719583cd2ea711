"""Checks Lockstep against PyTorch on published ResNet-50 weights: check_pretrained.py LOGITS LOCKSTEP FOLDER"""

import subprocess
import sys
from pathlib import Path

import numpy
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

logits_program, lockstep, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
weights = hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
model = torchvision.models.resnet50().eval()
model.load_state_dict(load_file(weights))
torch.manual_seed(0)
torch.set_grad_enabled(False)

# Smooth images with some noise are nearer to photographs than noise alone is.
for size in (224, 32):
    images = torch.nn.functional.interpolate(torch.randn(4, 3, 7, 7), size, mode="bicubic")
    images += 0.1 * torch.randn_like(images)
    save_file({"images": images}, folder / "images")
    subprocess.run([logits_program, "resnet50", weights, folder / "images", folder / "logits"], check=True)
    expected = model(images)
    error = (load_file(folder / "logits")["logits"] - expected).abs().max()
    print(f"{size} x {size}: logits of up to {expected.abs().max():.1f} differ by at most {error:.1e}")
    assert error < 1e-4

# Fine-tuning keeps the body, gets a new head, and gives weights that PyTorch scores as `lockstep eval` does.
pixels = torch.randint(256, (24, 32, 32, 3), dtype=torch.uint8)
labels = torch.arange(24) % 3
numpy.savez(folder / "data.npz", x_train=pixels[:16], y_train=labels[:16], x_test=pixels[16:], y_test=labels[16:])
(folder / "tune.toml").write_text(
    'model = "resnet50"\ndataset = "numpy"\ndata_dir = "data.npz"\nreplicas = 1\nepochs = 1\nlr = 1e-4\n'
)
subprocess.run([lockstep, "train", "tune.toml", f"--init={weights}", "--out=run"], cwd=folder, check=True)
tuned = torchvision.models.resnet50(num_classes=3).eval()
tuned.load_state_dict(load_file(folder / "run/model.safetensors"))
assert 0 < (tuned.conv1.weight - model.conv1.weight).norm() < 0.05 * model.conv1.weight.norm()
loss = torch.nn.functional.cross_entropy(tuned(pixels[16:].permute(0, 3, 1, 2) / 255), labels[16:])
words = subprocess.check_output([lockstep, "eval", "run"], cwd=folder, text=True).split()
print(f"test loss: {words[words.index('loss') + 1]}, and by PyTorch {loss:.6f}")
assert abs(float(words[words.index("loss") + 1]) - loss) < 1e-4
