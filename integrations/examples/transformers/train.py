"""A small vision transformer for scikit-learn's digits. Run it, then `mlmetrics show`."""

import torch
from sklearn.datasets import load_digits
from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification, set_seed

import mlmetrics.adapters.transformers

digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
samples = [{"pixel_values": x, "label": int(y)} for x, y in zip(images, digits.target, strict=True)]

# Built from a configuration, so nothing is downloaded.
set_seed(0)
shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
config = ViTConfig(
    image_size=8, patch_size=4, num_channels=1, num_attention_heads=2, num_labels=10, **shape
)
mlmetrics.log_params({"framework": "transformers"})  # The arguments and the config are recorded.


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(1) == prediction.label_ids).mean()}


arguments = TrainingArguments(
    num_train_epochs=5,
    learning_rate=0.01,
    per_device_train_batch_size=32,
    per_device_eval_batch_size=120,
    eval_strategy="epoch",
    save_strategy="no",
    report_to="mlmetrics",
)
trainer = Trainer(
    ViTForImageClassification(config),
    arguments,
    train_dataset=samples[:1437],
    eval_dataset=samples[1437:],
    compute_metrics=accuracy,
)
trainer.train()
