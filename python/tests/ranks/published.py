"""Published models that tests read. Running this file puts them in Hugging Face's cache."""

import contextlib
import time

from huggingface_hub import hf_hub_download, try_to_load_from_cache

DISTILGPT2, T5_SMALL = "distilbert/distilgpt2", "google-t5/t5-small"
FILES = "config.json", "model.safetensors"


def cached(name):
    """The model's folder, or None. It needs no network."""
    paths = [try_to_load_from_cache(name, file) for file in FILES]
    return paths[0].removesuffix(FILES[0]) if all(isinstance(p, str) for p in paths) else None


def download(name):
    for pause in (5, 30):
        with contextlib.suppress(Exception):  # The last attempt shows it.
            return [hf_hub_download(name, file) for file in FILES]
        time.sleep(pause)
    return [hf_hub_download(name, file) for file in FILES]


if __name__ == "__main__":
    for model in (DISTILGPT2, T5_SMALL):
        if not cached(model):
            download(model)
        assert cached(model), model
