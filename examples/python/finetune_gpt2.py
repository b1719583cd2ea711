"""Fine-tunes distilgpt2 on a text file, with dropout, to the same bits on one to four processes.

pip install transformers
lockstep launch --nproc-per-node=2 -- python finetune_gpt2.py book.txt --out=runs/book

Start it again after any interruption, and it goes on from its last checkpoint.
"""

import argparse
import hashlib
import sys
from pathlib import Path

import torch
from torch.utils.data import TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer, get_constant_schedule_with_warmup

import lockstep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--out", help="the run folder")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--context", type=int, default=128, help="tokens in a sample")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--steps-per-epoch", type=int, default=0)
    parser.add_argument("--checkpoint-every", type=int, default=200)
    args = parser.parse_args()

    try:
        text = args.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        sys.exit(f"error: can't read {args.text}: {error}")
    tokens = torch.tensor(AutoTokenizer.from_pretrained(args.model)(text, verbose=False)["input_ids"])
    if not 2 <= args.context <= len(tokens):
        sys.exit(f"error: --context must be from 2 to the {len(tokens)} tokens of {args.text}.")
    dataset = TensorDataset(tokens.unfold(0, args.context, args.context))

    model = AutoModelForCausalLM.from_pretrained(args.model).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    scheduler = get_constant_schedule_with_warmup(optimizer, num_warmup_steps=10)
    run = lockstep.Run(
        model,
        optimizer,
        replicas=4,
        out=args.out,
        device=args.device,
        state={"scheduler": scheduler},
        settings={"model": args.model, "text": hashlib.sha256(text.encode()).hexdigest(), "context": args.context},
        checkpoint_every=args.checkpoint_every,
    )
    for step in run.steps(
        dataset, batch_size=args.batch_size, epochs=args.epochs, steps_per_epoch=args.steps_per_epoch
    ):
        for (ids,) in step:
            run.backward(model(ids, labels=ids, use_cache=False).loss)
        run.log("gradient_norm", torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0))
        optimizer.step()
        scheduler.step()
    run.finish()


if __name__ == "__main__":
    main()
