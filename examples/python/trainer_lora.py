"""Fine-tunes distilgpt2 with LoRA on streamed text, with Hugging Face's Trainer.

pip install transformers accelerate datasets peft
lockstep launch --nproc-per-node=2 -- python trainer_lora.py books/*.txt --out=runs/books

It gives the same bits on one to four processes, and goes on from its last checkpoint when it is started again.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

from datasets import load_dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments, set_seed

from lockstep.transformers import Trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", nargs="+", help="files in UTF-8; with a multiple of four, each replica has its own")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--context", type=int, default=128, help="tokens in a sample")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=100)
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)

    def pack(lines: dict[str, list[str]]) -> dict[str, Any]:
        tokens = list(itertools.chain(*tokenizer([f"{line}\n" for line in lines["text"]])["input_ids"]))
        samples = [tokens[end - args.context : end] for end in range(args.context, len(tokens) + 1, args.context)]
        return {"input_ids": samples, "labels": samples}

    text = load_dataset("text", data_files=args.texts, encoding="utf-8-sig", split="train", streaming=True)
    set_seed(0)
    lora = LoraConfig(r=4, lora_dropout=0.05, fan_in_fan_out=True, task_type="CAUSAL_LM")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(args.model), lora)
    training = TrainingArguments(
        output_dir=str(args.out),
        per_device_train_batch_size=2,
        learning_rate=5e-4,
        max_steps=args.steps,
        save_steps=args.save_every,
        save_total_limit=2,
        report_to="none",
    )
    samples = text.map(pack, batched=True, remove_columns=["text"])
    trainer = Trainer(model=model, args=training, train_dataset=samples, replicas=4)
    trainer.train(resume_from_checkpoint=any(args.out.glob("checkpoint-*")))
    trainer.save_model()


if __name__ == "__main__":
    main()
