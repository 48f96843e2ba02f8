"""A BERT encoder of the Hugging Face hub, such as MiniLM, as a Keras model.

`transformers` no longer has models for TensorFlow, so this builds the layers and loads the weights.
"""

import json
from pathlib import Path

import keras
import numpy as np
from huggingface_hub import hf_hub_download
from keras import layers, ops
from safetensors.numpy import load_file


def model_file(model: str, name: str) -> Path:
    """A file of a model, which is a folder or a name on the hub."""
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


class BertEncoder:
    """Applies the layers of a pretrained model. Only its last `trained_blocks` blocks learn."""

    def __init__(self, model: str, trained_blocks: int) -> None:
        self._config = json.loads(model_file(model, "config.json").read_text())
        if self._config["model_type"] != "bert":
            raise ValueError(f"{model} is a {self._config['model_type']}, and no BERT.")
        stored = load_file(model_file(model, "model.safetensors"))
        self._weights = {name.removeprefix("bert."): values for name, values in stored.items()}
        self._trained_blocks = trained_blocks

    def __call__(self, tokens: keras.KerasTensor, is_real: keras.KerasTensor) -> keras.KerasTensor:
        """One vector for each text: the mean over its tokens that are no padding."""
        hidden = self._embedded(tokens)
        blocks = self._config["num_hidden_layers"]
        for block in range(blocks):
            learns = block >= blocks - self._trained_blocks
            hidden = self._block(f"encoder.layer.{block}.", hidden, is_real, learns)
        weights = ops.expand_dims(ops.cast(is_real, "float32"), 2)
        return ops.sum(hidden * weights, axis=1) / ops.sum(weights, axis=1)

    def _embedded(self, tokens: keras.KerasTensor) -> keras.KerasTensor:
        words = self._weights["embeddings.word_embeddings.weight"]
        positions = self._weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
        first_segment = self._weights["embeddings.token_type_embeddings.weight"][0]
        hidden = layers.Embedding(*words.shape, weights=words, trainable=False)(tokens)
        return self._normalised("embeddings.", hidden + (positions + first_segment), learns=False)

    def _block(
        self, prefix: str, hidden: keras.KerasTensor, is_real: keras.KerasTensor, learns: bool
    ) -> keras.KerasTensor:
        _, length, size = hidden.shape
        by_head = layers.Reshape((length, self._config["num_attention_heads"], -1))
        query, key, value = (
            by_head(self._dense(f"{prefix}attention.self.{name}", hidden, learns))
            for name in ("query", "key", "value")
        )
        fit = ops.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5
        attention = ops.softmax(ops.where(is_real[:, None, None, :], fit, -1e9))
        attended = layers.Reshape((length, size))(ops.einsum("bhqk,bkhd->bqhd", attention, value))
        attended = self._dense(f"{prefix}attention.output.dense", attended, learns)
        hidden = self._normalised(f"{prefix}attention.output.", hidden + attended, learns)
        wide = self._dense(f"{prefix}intermediate.dense", hidden, learns)
        activated = layers.Activation(self._config["hidden_act"])(wide)
        narrow = self._dense(f"{prefix}output.dense", activated, learns)
        return self._normalised(f"{prefix}output.", hidden + narrow, learns)

    def _dense(self, name: str, values: keras.KerasTensor, learns: bool) -> keras.KerasTensor:
        kernel = np.transpose(self._weights[f"{name}.weight"])
        layer = layers.Dense(kernel.shape[1], trainable=learns)
        result = layer(values)
        layer.set_weights([kernel, self._weights[f"{name}.bias"]])
        return result

    def _normalised(
        self, prefix: str, values: keras.KerasTensor, learns: bool
    ) -> keras.KerasTensor:
        layer = layers.LayerNormalization(epsilon=self._config["layer_norm_eps"], trainable=learns)
        result = layer(values)
        layer.set_weights([self._weights[f"{prefix}LayerNorm.{key}"] for key in ("weight", "bias")])
        return result
