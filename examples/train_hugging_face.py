"""The Hugging Face Trainer, from transformers 5.2 on. See docs/recipes.md."""

import toy
import transformers


def main() -> None:
    (args,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses()
    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=toy.VOCABULARY,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    data = [{"input_ids": row, "labels": row} for epoch in range(toy.EPOCHS) for row in toy.sentences(epoch)]
    trainer = transformers.Trainer(transformers.LlamaForCausalLM(config), args, train_dataset=data)
    # The Trainer ignores --resume_from_checkpoint unless it is passed on here.
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)


if __name__ == "__main__":
    main()
