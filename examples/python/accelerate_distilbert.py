"""Fine-tunes DistilBERT to tell which file a line of text is from, with Accelerate.

pip install transformers accelerate
lockstep launch --nproc-per-node=2 -- python accelerate_distilbert.py praise.txt complaints.txt --out=runs/tone

It gives the same bits on one to four processes, and goes on from its last checkpoint when it is started again.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import set_seed
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup

from lockstep.accelerate import Accelerator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", nargs="+", type=Path, help="a file in UTF-8 for each class, with a sample a line")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--model", default="distilbert/distilbert-base-uncased", help="a name on Hugging Face, or a folder"
    )
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--save-every", type=int, default=100)
    args = parser.parse_args()

    accelerator = Accelerator(project_dir=args.out, replicas=4)
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForSequenceClassification.from_pretrained(args.model, num_labels=len(args.texts))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    scheduler = get_linear_schedule_with_warmup(optimizer, 0, args.steps * accelerator.num_processes)

    def collate(samples: list[tuple[str, int]]) -> Any:
        lines, labels = zip(*samples, strict=True)
        batch = tokenizer(list(lines), padding=True, truncation=True, return_token_type_ids=False, return_tensors="pt")
        return {**batch, "labels": torch.tensor(labels)}

    files = enumerate(file.read_text("utf-8-sig").splitlines() for file in args.texts)
    samples: Any = [(line, label) for label, lines in files for line in lines if line.strip()]
    tests: Any = samples[::10]
    del samples[::10]
    model, optimizer, scheduler, loader, test_loader = accelerator.prepare(
        model,
        optimizer,
        scheduler,
        DataLoader(samples, args.batch_size, shuffle=True, collate_fn=collate),
        DataLoader(tests, args.batch_size, collate_fn=collate),
    )

    steps = max((int(mark.parent.name) for mark in args.out.glob("*/whole")), default=0)
    if steps:
        accelerator.load_state(args.out / str(steps))
    model.train()
    while steps < args.steps:
        for batch in accelerator.skip_first_batches(loader, steps % len(loader)):
            accelerator.backward(model(**batch).loss)
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            if accelerator.sync_gradients:
                steps += 1
                if steps % args.save_every == 0:
                    accelerator.save_state(args.out / str(steps))
                    accelerator.wait_for_everyone()
                    (args.out / str(steps) / "whole").touch()
                if steps == args.steps:
                    break

    model.eval()
    with torch.no_grad():
        right = [accelerator.gather_for_metrics(model(**one).logits.argmax(1) == one["labels"]) for one in test_loader]
    accelerator.print(f"test accuracy {torch.cat(right).float().mean():.4f}")
    accelerator.end_training()


if __name__ == "__main__":
    main()
