"""lockstep.transformers on tiny models."""

import json
import os
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from frameworks_for_test import FrameworkCase, die_once, result
from programs_for_test import launch, main, program, records, say, torchrun

KINDS = ["classifier", "lora_stream", "sft"]


def texts(count):
    generator = torch.Generator().manual_seed(count)
    return [torch.randint(3, 32, (4 + row % 5,), generator=generator).tolist() for row in range(count)]


def pad(samples):
    width = max(len(sample["input_ids"]) for sample in samples)
    ids = torch.tensor([sample["input_ids"] + [0] * (width - len(sample["input_ids"])) for sample in samples])
    labels = (
        torch.tensor([one["label"] for one in samples]) if "label" in samples[0] else ids.masked_fill(ids == 0, -100)
    )
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


def language_model(dropout):
    import transformers

    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    sizes = {"vocab_size": 32, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 2}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **dropouts, bos_token_id=1, eos_token_id=2))


def classifier(dropout):
    import transformers

    dropouts = dict.fromkeys(("dropout", "attention_dropout", "seq_classif_dropout"), dropout)
    config = transformers.DistilBertConfig(vocab_size=32, dim=8, n_layers=1, n_heads=2, hidden_dim=16, **dropouts)
    options = {"num_train_epochs": 3, "eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True}
    options |= {"warmup_steps": 2, "include_num_input_tokens_seen": "non_padding"}
    return options, {
        "model": transformers.DistilBertForSequenceClassification(config),
        "train_dataset": [{"input_ids": ids, "label": ids[0] % 2} for ids in texts(37)],
        "eval_dataset": [{"input_ids": ids, "label": ids[0] % 2} for ids in texts(11)],
        "compute_metrics": lambda outputs: {"count": len(outputs.label_ids), "sum": outputs.predictions.sum()},
        "data_collator": pad,
    }


def language(dropout):
    data = [{"input_ids": ids} for ids in texts(37)]
    return {"num_train_epochs": 2}, {"model": language_model(dropout), "train_dataset": data, "data_collator": pad}


def lora_stream(dropout):
    import datasets
    import peft

    stream = datasets.Dataset.from_dict({"input_ids": texts(42)}).to_iterable_dataset(num_shards=4)
    lora = peft.LoraConfig(r=2, lora_dropout=dropout, fan_in_fan_out=True, task_type="CAUSAL_LM")
    checkpointing = {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": False}}
    return {"max_steps": 8, "bf16": True, **checkpointing}, {
        "model": peft.get_peft_model(language_model(dropout), lora),
        "train_dataset": stream.shuffle(seed=1, buffer_size=5),
        "data_collator": pad,
    }


def sft(dropout):
    import datasets
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{number}": number for number in range(32)}, "w1"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="w0", bos_token="w1", eos_token="w2"
    )
    data = datasets.Dataset.from_dict({"input_ids": texts(37)})
    options = {"max_steps": 6, "bf16": False, "max_length": 16, "eval_strategy": "steps", "eval_steps": 6}
    model = language_model(dropout)
    return options, {"model": model, "train_dataset": data, "eval_dataset": data, "processing_class": tokenizer}


def make(out, kind, stock=False, dropout=0.1, shard="none", **arguments):
    if not stock:
        import lockstep.transformers
    import transformers

    transformers.set_seed(0)
    options, parts = globals()[kind](dropout)
    kinds = transformers.Trainer, transformers.TrainingArguments
    if kind == "sft":
        import trl

        kinds = trl.SFTTrainer, trl.SFTConfig
    options |= {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 3, "gradient_accumulation_steps": 2}
    options |= {"learning_rate": 0.01, "save_steps": 2, "logging_steps": 2, "report_to": "none", "disable_tqdm": True}
    on_cpu = stock or (options.get("bf16") and not torch.cuda.is_available())
    args = kinds[1](f"{out}/{kind}", use_cpu=bool(on_cpu), **options | arguments)
    if stock:
        return kinds[0](args=args, **parts)
    return type("Trainer", (lockstep.transformers.TrainerMixin, kinds[0]), {})(
        args=args, replicas=4, shard=shard, **parts
    )


def train(out, kinds, die_at=None, resume=False, stock=False, **arguments):
    for kind in kinds:
        trainer = make(out, kind, stock, **arguments)
        callback = type("Killer", (sys.modules["transformers"].TrainerCallback,), {})()
        callback.on_step_end = lambda args, state, control, **_: die_once(state.global_step, die_at)
        trainer.add_callback(callback)
        trainer.train(resume_from_checkpoint=resume)
        timed = ("runtime", "second", "time", "train_loss", "flos", "num_tokens")
        history = [{k: v for k, v in entry.items() if not k.endswith(timed)} for entry in trainer.state.log_history]
        if trainer.eval_dataset is not None:
            history.append(trainer.evaluate()["eval_loss"])
        if trainer.is_world_process_zero():
            Path(out, kind, "result.json").write_text(json.dumps(history), "utf-8")
            if stock:
                weights = {name: one.detach().clone() for name, one in trainer.model.named_parameters()}
                save_file(weights, Path(out, kind, "stock.safetensors"))


def try_options(out):
    import lockstep

    for options in ({"auto_find_batch_size": True}, {"accelerator_config": {"split_batches": True}}):
        try:
            make(out, "language", **options)
        except lockstep.Error as error:
            say(error)


class Trainer(FrameworkCase):
    reference = None

    def setUp(self):
        super().setUp()
        if Trainer.reference is None:
            self.succeeds(program(train, out=f"{self.folder}/reference", kinds=KINDS))
            Trainer.reference = self.folder / "reference"

    def test_three_processes_give_the_bits_and_the_logs_of_one(self):
        self.succeeds(torchrun(3) + program(train, out=str(self.folder), kinds=KINDS))
        for kind in KINDS:
            with self.subTest(kind):
                self.assert_same(self.reference / kind, self.folder / kind)

    def test_sharding_changes_no_bit_nor_does_a_resume_with_other_shards(self):
        kinds = ["classifier", "lora_stream", "sft"]
        self.succeeds(launch(3) + program(train, out=str(self.folder), kinds=kinds, shard="parameters"))
        for kind in kinds:
            with self.subTest(kind):
                self.assert_same(self.reference / kind, self.folder / kind)
        resume = f"{self.folder}/classifier/checkpoint-4"
        self.succeeds(
            launch(2) + program(train, out=str(self.folder), kinds=["classifier"], shard="optimizer", resume=resume)
        )
        self.assert_same(self.reference / "classifier", self.folder / "classifier")

    def test_an_evaluation_counts_each_sample_once(self):
        tests = [line for line in records(self.reference / "classifier/lockstep/figures.jsonl") if "eval_count" in line]
        self.assertEqual([line["step"] for line in tests], [2, 4, 6, 8, 9, 9][: len(tests)])
        self.assertEqual({line["eval_count"] for line in tests}, {11})

    def test_it_resumes_on_other_processes_from_the_last_whole_checkpoint(self):
        self.fails_with("", program(train, out=str(self.folder), kinds=["lora_stream"], die_at=7))
        os.truncate(self.folder / "lora_stream/checkpoint-6/trainer_state.json", 10)
        again = program(train, out=str(self.folder), kinds=["lora_stream"], resume=True)
        self.assertRegex(self.succeeds(launch(2, "mpi") + again), "resuming .* after step 4")
        self.assert_same(self.reference / "lora_stream", self.folder / "lora_stream")

    def test_an_elastic_launch_restarts_from_the_last_checkpoint(self):
        elastic = ["lockstep", "launch", "--elastic", "--nproc-per-node=2", "--"]
        output = self.succeeds(elastic + program(train, out=str(self.folder), kinds=["classifier"], die_at=5))
        self.assertRegex(output, "resuming .* after step 4")
        self.assert_same(self.reference / "classifier", self.folder / "classifier")

    def test_verify_replays_it_and_leaves_its_checkpoints_alone(self):
        run = self.reference / "classifier"
        before = {file: file.stat().st_mtime_ns for file in run.rglob("*")}
        command = program(train, out=str(self.reference), kinds=["classifier"])
        self.assertIn("final weights", self.succeeds(["lockstep", "verify", run / "lockstep", "--", *command]))
        self.assertEqual(before, {file: file.stat().st_mtime_ns for file in run.rglob("*")})

    def test_it_is_as_the_stock_trainer_on_four_processes(self):
        options = {"kinds": ["classifier", "language"], "dropout": 0, "optim": "sgd", "learning_rate": 0.5}
        options["load_best_model_at_end"] = False  # The stock test loss counts some samples twice.
        self.succeeds(torchrun(4) + program(train, out=f"{self.folder}/stock", stock=True, **options))
        self.succeeds(program(train, out=f"{self.folder}/ours", **options))
        for kind in options["kinds"]:
            with self.subTest(kind):
                self.assert_close(self.folder / "ours" / kind, self.folder / "stock" / kind)
                first = [result(self.folder / side / kind)[0] for side in ("ours", "stock")]
                torch.testing.assert_close(*first, rtol=0, atol=1e-4)

    def test_what_cannot_be_served_is_refused_by_name(self):
        output = self.succeeds(program(try_options, out=str(self.folder)))
        self.assertRegex(output, "(?s)can't serve auto_find_batch_size.*can't serve split_batches")


if __name__ == "__main__":
    main()
